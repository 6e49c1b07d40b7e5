"""Reading, merging and checking settings. Nothing here imports JAX."""
