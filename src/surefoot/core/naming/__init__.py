"""Naming the user's classes, rules and logs in settings, and finding them again."""
