"""What is stored: the run folder, its logs, checkpoints and policy files."""
