"""Collecting experience in other processes: local ones, or Ray actors."""
