"""Naming what went wrong in a run, from its logs alone."""
