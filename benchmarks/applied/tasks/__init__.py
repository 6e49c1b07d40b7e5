"""A file for each task: its `Env`, its `rule`, and the `GRID` that chose the rule's defaults."""

import importlib
from types import ModuleType

FOR_TUNING = ("stock", "battery", "dispatch", "heater", "pricing", "crane")
# No preset was ever chosen by a result on these.
HELD_OUT = ("courier", "queues", "reservoir")
TASKS = (*FOR_TUNING, *HELD_OUT)


def task(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")
