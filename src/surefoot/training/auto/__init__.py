"""`auto`: reading an env, racing a few recipes on it, and training the winner."""
