"""A run's CSV logs: written as training goes, and read however they were saved since."""
