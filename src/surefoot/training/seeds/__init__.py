"""One run for each of several seeds and settings, spread over the cores."""
