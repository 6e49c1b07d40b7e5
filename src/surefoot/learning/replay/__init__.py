"""The layout of experience, and replay."""
