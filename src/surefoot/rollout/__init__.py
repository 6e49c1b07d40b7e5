"""The loops that collect experience and hand it to learning."""
