"""The loop for Python envs in this process."""
