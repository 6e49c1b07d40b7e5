"""Using the setting `data`: gathering it, and giving an online algorithm its head start."""
