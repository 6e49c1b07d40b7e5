"""Computing actions between env steps. Nothing here imports JAX."""
