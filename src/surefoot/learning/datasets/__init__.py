"""Logged experience: reading it from a table or from Minari, and holding it as arrays."""
