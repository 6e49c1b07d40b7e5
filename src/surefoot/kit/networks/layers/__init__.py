"""The layers that networks are built of, and the stack that applies them in turn."""
