"""Carrying on a stored run, and what is checked before that."""
