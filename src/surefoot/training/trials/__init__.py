"""Running many trials, on all cores: for seeds, grids, `auto` and `tune`."""
