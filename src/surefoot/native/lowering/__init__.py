"""From a traced JAX function to code that runs without JAX: machine code, or C."""
