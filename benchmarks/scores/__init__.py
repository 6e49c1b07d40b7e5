"""The scores that the shipped presets reach on the real envs."""
