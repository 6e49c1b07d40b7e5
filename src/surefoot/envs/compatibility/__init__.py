"""The one place where what an env gives is read, and where it is handed its actions."""
