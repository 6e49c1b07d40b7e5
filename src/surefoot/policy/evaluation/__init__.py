"""Scoring a policy or a rule on seeded episodes, and comparing it with a baseline."""
