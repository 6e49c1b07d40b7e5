"""Feeding mangled input to the parsers that Surefoot has of its own."""
