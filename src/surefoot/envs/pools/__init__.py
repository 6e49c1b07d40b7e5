"""Stepping several Python envs together."""
