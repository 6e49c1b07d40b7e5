"""A run's logs: their binary record, their exports, and reading them back."""
