"""What runs inside a worker's process."""
