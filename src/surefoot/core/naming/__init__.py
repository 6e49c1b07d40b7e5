"""Naming the user's classes and rules in settings, and finding them again."""
