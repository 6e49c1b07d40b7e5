"""The preset for an env that has none, fitted to the user's settings and algorithm class."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from surefoot.algorithms.presets import tables_of
from surefoot.algorithms.registry import find_algorithm, is_offline
from surefoot.envs.spaces.images import is_board
from surefoot.kit import Algorithm, Dynamics, OffPolicyAlgorithm, Setup, Spaces
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.kit.networks.tables.finding import action_layout
from surefoot.settings.schema import RunSettings
from surefoot.settings.unknown_keys import bare_sections

_MOST_STEPS_IF_SHORT = 8000
_MOST_MODELLED_REALS, _MOST_MODELLED_ACTIONS, _LARGEST_MODELLED_STATE = 16, 2, 96


def env_kinds(settings: RunSettings, spaces: Spaces) -> tuple[str, ...]:
    """The presets that an open env calls for, over the general one."""
    if is_offline(settings.algorithm):
        return _log_kinds(Setup(spaces, settings.network)) + action_kinds(spaces, settings.network)
    if settings.agents.competitive is None:  # It has one agent.
        return action_kinds(spaces, settings.network)
    if not settings.agents.competitive or spaces.action.n_reals:
        return ()
    grids = [entry.space for entry in spaces.observation.real_entries if len(entry.space.shape) > 1]
    has_board = grids and all(map(is_board, grids)) and not spaces.observation.images
    if has_board:
        return "contest", "board"
    return ("contest", "rival-teams") if settings.agents.policies else ("contest",)


def _log_kinds(setup: Setup) -> tuple[str, ...]:
    """The presets for learning from a log. With many numbers, a model misleads the policy."""
    actions, n_reals = setup.spaces.action, setup.spaces.observation.n_reals
    if action_layout(setup.spaces, setup.network).followed and not actions.n_reals:
        return ("row-choices",)
    is_small = (
        0 < n_reals <= _MOST_MODELLED_REALS
        and len(actions.options) + actions.n_reals <= _MOST_MODELLED_ACTIONS
        and Dynamics.state_size(setup) <= _LARGEST_MODELLED_STATE
    )
    return ("small",) if is_small and not Dynamics.refusal(setup) else ()


def action_kinds(spaces: Spaces, network: NetworkSettings) -> tuple[str, ...]:
    """The presets that an action calls for, by how it follows the tables that `network` reads."""
    actions, layout = spaces.action, action_layout(spaces, network)
    kinds = []
    if layout.is_by_row or layout.chooses_together:
        kinds.append("quick")
    if layout.is_by_row:
        kinds.append("by-row")
        lows = [entry.starts for entry in actions.choice_entries]
        lows += [entry.space.low for entry in actions.real_entries]
        if all((low == 0).all() for low in lows):
            kinds.append("from-zero")
    if actions.total is not None:
        kinds.append("shares")
    return tuple(kinds)


def general_preset(
    cls: type[Algorithm],
    chosen: Collection[str],
    fits: Callable[[dict[str, Any]], bool],
    kinds: Sequence[str],
    steps: int | None = None,
) -> tuple[str | None, dict[str, Any]]:
    """The general preset's name, and its bare keys that apply.

    `chosen` has the user's dotted keys, and `fits` tries some keys out.
    The table for each of the env's `kinds` lies over those before it.
    """
    if not (cls.presets and (tables := tables_of(cls.presets)).get("general")):
        return None, {}
    if steps and steps <= _MOST_STEPS_IF_SHORT:
        tables = tables | {"general": tables["general"] | tables.get("short", {})}
    called_for = ["general", *kinds]
    if "hindsight" in chosen:
        called_for.append("goals")
    names = [name for name in called_for if name in tables]
    merged: dict[str, Any] = {}
    for name in names:
        merged = _giving_way(merged, tables[name], tables) | tables[name]
    tuned = _fitted(tables | {"general": merged}, cls, chosen, fits)
    return f"{cls.presets}/{names[-1]}" if tuned else None, tuned


def head_start(
    name: str, cls: type[Algorithm], chosen: Collection[str], fits: Callable[[dict[str, Any]], bool]
) -> dict[str, Any]:
    """The bare keys that an algorithm takes when it begins as a clone, or as a rule."""
    # A new algorithm might learn from data alone, but none that corrects a rule does.
    if not cls.presets and name != "improve":
        return {}
    if cls.presets and is_offline(find_algorithm(cls.presets)()):
        return {}
    tables = tables_of(name)
    if issubclass(cls, OffPolicyAlgorithm):
        tables = tables | {"general": tables["general"] | tables.get("replay", {})}
    return _fitted(tables, cls, chosen, fits)


def _fitted(
    tables: dict[str, Any],
    cls: type[Algorithm],
    chosen: Collection[str],
    fits: Callable[[dict[str, Any]], bool],
) -> dict[str, Any]:
    named = {key.split(".")[1] for key in chosen if "." in key}
    known = {"steps"} | {key for keys in bare_sections(cls).values() for key in keys}
    base = OffPolicyAlgorithm if issubclass(cls, OffPolicyAlgorithm) else Algorithm
    own = _own_defaults(cls, find_algorithm(cls.presets) if cls.presets else base)
    taken = named | set(chosen) | own
    left = _giving_way(tables["general"], taken, tables)
    offered = {key: value for key, value in left.items() if key in known}
    if fits(offered):
        return offered
    kept: dict[str, Any] = {}
    for key, value in offered.items():
        if fits(kept | {key: value}):
            kept[key] = value
    return kept


def _giving_way(
    values: dict[str, Any], taken: Collection[str], tables: dict[str, Any]
) -> dict[str, Any]:
    """`values`, less the keys that are taken, or that a taken one rules out."""
    rivals = tables.get("gives_way", {})
    return {
        key: value for key, value in values.items() if {key, *rivals.get(key, ())}.isdisjoint(taken)
    }


def _own_defaults(cls: type[Algorithm], built_in: type[Algorithm]) -> set[str]:
    """The settings to which a user's class gives defaults of its own."""
    theirs, ours = (
        {name: field.default for name, field in each.model_fields.items()} | _bare(each.defaults)
        for each in (cls, built_in)
    )
    inherited = theirs if issubclass(cls, built_in) else _bare(cls.defaults)
    return {key for key in inherited if theirs[key] != ours.get(key)}


def _bare(defaults: dict[str, Any]) -> dict[str, Any]:
    sections = (value if isinstance(value, dict) else {} for value in defaults.values())
    inner = {key: value for section in sections for key, value in section.items()}
    return inner | {key.rpartition(".")[2]: value for key, value in defaults.items()}
