"""A whole run's settings: their schema, and where their values come from."""
