"""How each JAX operation is written as code."""
