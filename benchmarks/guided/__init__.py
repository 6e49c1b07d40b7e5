"""Learning from data, with hindsight, and under limits."""
