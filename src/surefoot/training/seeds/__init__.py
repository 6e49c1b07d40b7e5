"""One run for each of several seeds, spread over the cores."""
