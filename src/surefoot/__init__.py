"""Deep reinforcement learning on JAX, for any Gymnasium environment."""
