"""Time to a score: how long a whole command takes to give a good policy."""
