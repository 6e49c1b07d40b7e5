"""Pure-JAX envs: the protocol, our twins, and adapters for other libraries."""
