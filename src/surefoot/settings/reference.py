"""What is generated from the schema: the settings' reference page, a JSON Schema, and the matrix.

`python -m surefoot.settings.reference` prints the page.
"""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from surefoot.algorithms.presets import presets_of
from surefoot.algorithms.registry import BUILT_IN, find_algorithm
from surefoot.core.config.settings import Settings, section_type
from surefoot.kit import Algorithm, Schedule, Spaces
from surefoot.kit.networks.settings import Layer
from surefoot.settings.schema import RunSettings

_CHOICE: spaces.Space = spaces.Discrete(3)
_VECTOR = spaces.Box(-1, 1, (2,))
_OBSERVATIONS = {
    "discrete observations": _CHOICE,
    "Box observations": _VECTOR,
    "images": spaces.Box(0, 255, (4, 84, 84), np.uint8),
}
_ACTIONS = {
    "discrete actions": _CHOICE,
    "Box actions": _VECTOR,
    "mixed actions": spaces.Tuple([_CHOICE, _VECTOR]),
}
_GAPS = """\
Dicts and Tuples of what an algorithm takes work at any depth, and all the columns combine freely.
The gaps:
- q-learning keeps a table, which needs countable observations (the `discretise` wrapper makes
  them) and has no network to hold a memory.
- q-learning, dqn and pqn take the best of a list of actions (`discretise_actions` makes one of
  a Box).
- ddpg, td3, sac and crossq follow the critic's gradient in the action, which a discrete choice
  lacks; and so they have nothing to mask.
- iql's critics have no memory (the `frame_stack` wrapper gives it the last few observations)."""


def support_matrix() -> dict[str, dict[str, Any]]:
    """What each built-in algorithm supports, found by asking it."""
    matrix = {}
    for name in BUILT_IN:
        cls = find_algorithm(name)
        fits = {
            (seen, done)
            for seen, observation in _OBSERVATIONS.items()
            for done, action in _ACTIONS.items()
            if cls.refusal(Spaces(observation, action)) is None
        }
        supports = {
            kind: any(kind in pair for pair in fits) for kind in (*_OBSERVATIONS, *_ACTIONS)
        }
        supports |= {
            "memory": cls.has_network and name != "iql",
            "masks": supports["discrete actions"],
        }
        matrix[name] = {
            "about": summary(cls),
            "supports": supports,
            "presets": [*presets_of(name)],
        }
    return matrix


def support_table(matrix: dict[str, dict[str, Any]]) -> str:
    """The matrix as an aligned Markdown table, with the reason for each gap."""
    header = ["algorithm", *next(iter(matrix.values()))["supports"]]
    header = [title.replace("observations", "obs") for title in header]
    rows = [
        [name, *("yes" if supported else "no" for supported in row["supports"].values())]
        for name, row in matrix.items()
    ]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [
        "| " + " | ".join(map(str.ljust, cells, widths)) + " |"
        for cells in (header, ["-" * width for width in widths], *rows)
    ]
    return "\n".join([*lines, "", _GAPS])


def json_schema(cls: type[Algorithm]) -> dict[str, Any]:
    """The JSON Schema of a settings file for one algorithm, with nested keys."""
    schema, own = RunSettings.model_json_schema(), cls.model_json_schema()
    schema["$defs"] |= own.pop("$defs", {})
    own["properties"]["name"] = {"type": "string", "description": "The algorithm."}
    schema["properties"]["algorithm"] = own
    del schema["required"]
    return schema


def reference_page() -> str:
    """`docs/settings-reference.md`."""
    lines = [
        "# Settings reference",
        "",
        "Generated from the schema by `make docs`. "
        "[Settings](training/settings.md) says how to give them.",
        "",
        *_sections("Top level", RunSettings, ""),
        *_table("A schedule", Schedule),
        *_table("A layer", Layer),
    ]
    for name in BUILT_IN:
        cls = find_algorithm(name)
        others = f" Other defaults: `{json.dumps(cls.defaults)}`." if cls.defaults else ""
        lines += _table(name, cls, others)
    return "\n".join(lines)


def _sections(title: str, model: type[Settings], prefix: str) -> Iterator[str]:
    yield from _table(title, model)
    for name, field in model.model_fields.items():
        if (section := section_type(field.annotation)) not in (None, Layer, Algorithm):
            yield from _sections(f"`{prefix}{name}`", section, f"{prefix}{name}.")


def _table(title: str, model: type[Settings], remark: str = "") -> Iterator[str]:
    yield from (f"## {title}", "", summary(model) + remark, "")
    yield from ("| Setting | Default | Meaning |", "|---|---|---|")
    for name, field in model.model_fields.items():
        default = field.default
        if field.is_required() or (isinstance(default, Settings) and type(default) is not Schedule):
            shown = ""
        else:
            shown = f"`{json.dumps(default, default=Schedule.to_data)}`"
        choices = getattr(field.annotation, "__args__", ())
        is_choice = len(choices) > 1 and all(isinstance(choice, str) for choice in choices)
        options = f" One of `{'`, `'.join(choices)}`." if is_choice else ""
        yield f"| `{name}` | {shown} | {field.description}{options} |"
    yield ""


def summary(model: type) -> str:
    """The first line of a class's docstring."""
    return next(iter((model.__doc__ or "").strip().splitlines()), "")


if __name__ == "__main__":
    print(reference_page(), end="")
