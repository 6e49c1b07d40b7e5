"""The one chain through which every stored file is brought up to today's format."""

import re
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from surefoot.runs.format import DEFINITION, FORMAT
from surefoot.runs.format.moments import with_joined_moments
from surefoot.runs.format.replay import set_memories_apart

Tree = dict[str, Any]


def migrate(kind: str, tree: Tree, written_in: int) -> Tree:
    """Change `tree` in place. `kind`: a tensor file's, `config`, `meta`, `race` or `study`."""
    settings = _settings(kind, tree)
    for number in range(written_in + 1, FORMAT + 1):
        _STEPS[number](kind, tree)
        if isinstance(settings, dict) and isinstance(own := settings.get("algorithm"), dict):
            added = DEFINITION["added_settings"][str(number)]
            _fill_in(settings, {key: added[key] for key in added if key != "algorithms"})
            for names, defaults in added.get("algorithms", {}).items():
                if own.get("name") in names.split():
                    _fill_in(own, defaults)
    return tree


def request_of_study(attributes: Tree) -> Tree:
    """What a search's Optuna study has recorded. Before format 3, that was several attributes."""
    if "request" in attributes:
        return attributes["request"]
    settings = dict(attributes["identity"])
    return {
        "format": 2 if "chosen" in attributes else 1,
        "space": settings.pop("space"),
        "trial_seeds": settings.pop("trial_seeds"),
        "settings": settings,
        "chosen": attributes.get("chosen"),
        "used_preset": attributes.get("used_preset"),
        "identity": attributes.get("code"),
    }


def _fill_in(settings: Tree, defaults: Tree) -> None:
    for key, value in defaults.items():
        if not (isinstance(value, dict) and value):
            settings.setdefault(key, None if value == {} else value)
        elif isinstance(section := settings.setdefault(key, {}), dict):
            _fill_in(section, value)


def _settings(kind: str, tree: Tree) -> object:
    return tree if kind == "config" else tree.get("settings")


def _loop(kind: str, tree: Tree) -> Tree:
    return tree.get({"checkpoint": "loop", "agent": "learner"}.get(kind, ""), {})


def _collecting(loop: Tree) -> list[Tree]:
    """The state of the host, and of each worker that was saved."""
    return [each for each in (loop, *loop.get("crew", {}).get("states", ())) if each]


def _segments(loop: Tree) -> list[Tree]:
    """The host's or the workers' unfinished segments, and those that wait to be learned from."""
    return [
        *(each["collector"]["arrays"] for each in _collecting(loop) if "collector" in each),
        *(each["segment"] for each in loop.get("crew", {}).get("deliveries", ())),
    ]


def _named_arrays(kind: str, tree: Tree) -> list[Tree]:
    """The mappings within a tree that `to_named` wrote."""
    if kind in ("config", "meta"):
        return []
    loop = _loop(kind, tree)
    found = [tree.get("weights"), loop.get("state"), loop.get("play")]
    found.append(tree if kind == "weights" else tree.get("evaluations", {}).get("best"))
    return [arrays for arrays in found if arrays]


def _keep_short_atari_ids_bare(settings: Any) -> None:
    """Format 1 preprocessed `ALE/Pong-v5` and `PongNoFrameskip-v4`, but not `Pong-v4`."""
    from surefoot.envs.making.atari import is_atari  # Late, since serving has no use for envs.
    from surefoot.envs.making.names import resolve_env_name

    match settings:
        case {"env": {"id": str(name), "atari": dict(atari)}}:
            if not is_atari(name) and resolve_env_name(name).kind == "atari":
                atari["preprocess"] = False


def _to_format_2(kind: str, tree: Tree) -> None:
    if isinstance(settings := _settings(kind, tree), dict):
        settings.setdefault("limits", {})  # The definition cannot spell an empty mapping.
        _keep_short_atari_ids_bare(settings)
    for arrays in _named_arrays(kind, tree):
        joined = with_joined_moments(arrays)
        for name, array in arrays.items():  # Long sums now keep what rounding took from them.
            if re.fullmatch(r"normaliser\.(observations|returns)\.\w+|worlds\.totals", name):
                joined[f"{name}_error"] = np.zeros_like(array)
        arrays.clear()
        arrays.update(joined)
    if kind == "meta":  # None stands for "not recorded".
        for key in (
            *("settings", "chosen", "used_preset", "identity", "code_changed_at", "owner"),
            *("best_score", "diverged_at", "grid"),
        ):
            tree.setdefault(key, None)
    if "history" in tree and kind in ("checkpoint", "agent"):
        tree["history"] |= {"share_of_time": 0.0, "recorded": {}, "env_values": [{}, {}]}
    if kind == "checkpoint":
        tree["settings"] = None
        tree["evaluations"] |= {"best_episodes": [], "best_excess": 0.0, "final": None}
    for holder in _collecting(_loop(kind, tree)):
        for env in holder.get("envs") or ():
            env["journal"] |= {"values": [{}, {}], "changes": []}
    for segment in _segments(_loop(kind, tree)):
        for name in ("seen", "next_seen"):  # Two words for the step and the episode have gone.
            words, *bulky = segment[name]
            segment[name] = [words[..., :-2].copy(), *bulky]


def _number_the_tables(node: Any) -> None:
    """Put the table's number in the names of arrays for rows. There used to be one at most."""
    if isinstance(node, dict):
        for name in list(node):
            if match := re.fullmatch(
                r"(.*encoder\.pool|.*head(?:\.output)?)\.reader\.weight", name
            ):
                _number_layers(node, match[1])
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        _number_the_tables(child)


def _number_layers(arrays: Tree, owner: str) -> None:
    place = "s.0" if owner.endswith("pool") else ".rows.0"
    for layer, part in product(("reader", "context", "hidden", "output"), ("weight", "bias")):
        if (name := f"{owner}.{layer}.{part}") in arrays:
            arrays[f"{owner}{place}.{layer}.{part}"] = arrays.pop(name)


def _to_format_3(kind: str, tree: Tree) -> None:
    _number_the_tables(tree)
    set_memories_apart(tree, _loop(kind, tree))
    for state in filter(None, _loop(kind, tree).get("crew", {}).get("states", ())):
        state.setdefault("steps", None)
    match _settings(kind, tree):
        case {"env": {"restore": True} as env}:  # It was the default, so nobody had asked for it.
            env["restore"] = "auto"
    match _settings(kind, tree):
        case {"env": {"wrappers": [_, *_], "backend": "auto"} as env}:  # They all ran on the host.
            env["backend"] = "gymnasium"
    if kind == "meta":
        diverged_at = tree.pop("diverged_at", None)
        tree["status"] = None if diverged_at is None else "diverged"
        tree |= {"stopped_at": diverged_at, "data_scores": None}
        if tree.get("used_preset") is None and tree.get("preset"):  # Format 1 kept only its name.
            tree["used_preset"] = True
    if kind == "checkpoint":
        tree["evaluations"]["logged"] = None
        tree.pop("logs", None)  # Sums, by which edits of the CSV files were noticed.
    if kind in ("checkpoint", "agent") and "history" in tree:
        tree["history"] |= {"has_masks": False, "info_keys": []}
        if row := tree["history"]["pending"]:  # Each statistic now has a count of its own.
            count, own = row.pop("count"), map(row.pop, ("names", "sums", "latest"))
            row["sums"] = {name: (total, count, x) for name, total, x in zip(*own, strict=True)}
    if kind == "policy":
        tree |= {"has_masks": False, "info_keys": []}
    if kind in ("policy", "checkpoint"):
        tree |= {"env_spaces": None, "acts_as": None}


_STEPS: dict[int, Callable[[str, Tree], None]] = {2: _to_format_2, 3: _to_format_3}
