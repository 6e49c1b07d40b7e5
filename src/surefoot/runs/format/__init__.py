"""The stored format: its number, its names, and the migrations from earlier ones."""

import tomllib
from importlib.resources import files

FORMAT = 3
DEFINITION = tomllib.loads((files(__package__) / "definition.toml").read_text("utf-8"))
