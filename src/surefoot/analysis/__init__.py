"""What is done with runs: plots, statistics, reports, tuning and export."""
