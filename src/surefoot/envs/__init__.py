"""Making, wrapping and stepping environments."""
