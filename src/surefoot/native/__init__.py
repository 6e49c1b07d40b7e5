"""Running traced JAX functions as machine code, on NumPy arrays."""
