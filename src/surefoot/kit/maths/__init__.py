"""Small pure functions: returns, distributions, moments and the natural gradient."""
