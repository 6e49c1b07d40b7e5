"""The loop for JAX envs, in which acting and learning are one program."""
