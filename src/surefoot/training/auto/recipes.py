"""The recipes that suit an env: each an algorithm, and a few settings."""

import json
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Any

from surefoot.algorithms.presets import tables_of
from surefoot.algorithms.registry import find_algorithm
from surefoot.core.errors import InputError
from surefoot.envs.durations import gamma_for
from surefoot.kit import Algorithm, Dynamics, Setup
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.kit.networks.tables.finding import action_layout, find_tables
from surefoot.kit.networks.tables.table import entry_name
from surefoot.learning.bound_algorithm import can_bind
from surefoot.settings.general_preset import action_kinds
from surefoot.settings.schema import RunSettings
from surefoot.training.auto.budget import Budget
from surefoot.training.auto.reading import Reading

USUAL = "usual"
_SEVERAL_STEPS, _LONGEST_UNDISCOUNTED = 10, 100
_COSTLY_STEP_SECONDS = 2e-4
_FEWEST_QUANTITIES = 4
_MOST_STEPS_FOR_A_MODEL, _MOST_NUMBERS_FOR_A_MODEL = 12_000, 40
_COST_OF_IMAGES_OR_ROWS = 20  # Of an update, beside one on a vector.
_MANY_ENVS = {"n_envs": 32, "n_steps": 32, "group_size": 4}
_WITHOUT_CHOICES = {"ent_coef": {"type": "linear", "start": 0.02, "end": 0}}


@dataclass(frozen=True)
class Recipe:
    """An algorithm and a few settings, over any `usual` ones that its name leaves out."""

    algorithm: str
    changes: dict[str, Any] = field(default_factory=dict)
    usual: dict[str, Any] = field(default_factory=dict)
    question: str | None = None  # What it asks about the usual recipe.

    @property
    def settings(self) -> dict[str, Any]:
        """All of its settings."""
        return self.usual | self.changes

    def __str__(self) -> str:
        name = f"quick {self.algorithm}" if self.usual else self.algorithm
        return ", ".join([name, *(f"{k}={_shown(v)}" for k, v in self.changes.items())])

    def without(self, names: Collection[str]) -> "Recipe":
        """The same recipe without some settings, which are named without their sections."""

        def left(settings: dict[str, Any]) -> dict[str, Any]:
            return {k: v for k, v in settings.items() if k.rpartition(".")[2] not in names}

        return replace(self, changes=left(self.changes), usual=left(self.usual))


def _shown(value: Any) -> str:
    match value:
        case {"start": start, "end": end}:
            return f"{start:g} to {end:g}"
        case [{"type": _}, *_]:
            return "+".join(layer["type"] for layer in value)
    return json.dumps(value)


def recipes_for(
    reading: Reading, kind: str, budget: Budget, asked: RunSettings
) -> Iterator[Recipe]:
    """The recipes in one list of `recipes.toml` that suit the env and the user's settings."""
    spaces, tables = reading.spaces, table_settings(reading, asked.network)
    layout = action_layout(spaces, NetworkSettings(**tables))
    are_quantities = any(
        max(own.options) >= _FEWEST_QUANTITIES and not own.n_targets for own in layout.choices
    )
    is_short = reading.terminates and reading.length <= _LONGEST_UNDISCOUNTED
    steps_count = bool(budget.steps or reading.step_seconds > _COSTLY_STEP_SECONDS)
    traits = {
        "box": spaces.action.n_reals,
        "table": tables,
        "follows-a-table": layout.followed,
        "follows-no-table": not layout.followed,
        "fixed-rows": not spaces.observation.padded,
        "quantities-by-row": are_quantities and layout.is_by_row,
        "may-be-quantities": are_quantities and not layout.is_by_row,
        "no-rule": not asked.improve,
        "ongoing": reading.is_ongoing,
        "periods": asked.eval.env_kwargs,
        "several-steps": reading.length >= _SEVERAL_STEPS,
        "short-episodes": is_short,
        "long-episodes": not is_short,
        "steps-count": steps_count and not budget.has_few_steps,
        "few-steps": budget.has_few_steps,
        "fewest-steps": budget.likely_steps(reading) <= _MOST_STEPS_FOR_A_MODEL,
        "small-process": not tables and _is_small_process(reading, asked.network),
    }
    read = tables if layout.followed else {}
    usual = read | _quick_ppo(reading, read, asked)
    if traits["quantities-by-row"]:
        usual["actions.ordered"] = True
    for entry in tomllib.loads((files(__package__) / "recipes.toml").read_text("utf-8"))[kind]:
        algorithm = find_algorithm(entry["algorithm"])
        fits = all(can_bind(algorithm, own) for own in reading.team_spaces or [spaces])
        if fits and all(traits[trait] for trait in entry.get("needs", ())):
            changes, question = entry.get("settings", {}), entry.get("question")
            if changes.get("rows") == "tables":
                changes = tables
            if seconds := entry.get("update_seconds"):
                if spaces.observation.images or layout.followed:
                    seconds *= _COST_OF_IMAGES_OR_ROWS
                count = budget.gradient_steps(
                    reading.step_seconds, seconds, changes["gradient_steps"]
                )
                changes = changes | {"gradient_steps": count}
            recipe = Recipe(entry["algorithm"], changes, usual if question else {}, question)
            yield _for_step_time(recipe, reading.step_time)


def _is_small_process(reading: Reading, network: NetworkSettings) -> bool:
    """Whether a small model could learn what its steps lead to."""
    spaces = reading.spaces
    if reading.is_game or Dynamics.refusal(Setup(spaces, network)):
        return False
    return spaces.observation.n_reals + spaces.action.n_reals <= _MOST_NUMBERS_FOR_A_MODEL


def table_settings(reading: Reading, network: NetworkSettings) -> dict[str, Any]:
    """The `network` settings that read the env's tables, and leave its windows as they are."""
    if network.custom:
        return {}
    try:
        found = find_tables(reading.spaces, NetworkSettings(rows=True))
    except InputError:
        return {}
    tables = [own for own in found if own.name not in reading.windows]
    if not tables:
        return {}
    settings: dict[str, Any] = {"rows": True}
    if len(tables) < len(found):
        entries = (entry for own in tables for entry in own.entries if not entry.is_padded)
        settings["rows"] = [entry_name(entry) for entry in entries]
    if not any(own.is_always_flat for own in tables):
        settings["flat_rows"] = False  # No doubt is left that they are tables.
    return settings


def _quick_ppo(reading: Reading, tables: dict[str, Any], asked: RunSettings) -> dict[str, Any]:
    """PPO's `quick` preset, unless the env calls for a gentler one."""
    spaces = reading.spaces
    if reading.is_game or spaces.observation.images or asked.data.source:
        return {}
    presets = tables_of("ppo")
    settings = presets["quick"] | ({} if spaces.action.options else _WITHOUT_CHOICES)
    for kind in action_kinds(spaces, NetworkSettings(**tables)):
        settings |= presets[kind]
    if reading.is_light:
        settings |= _MANY_ENVS
    return settings


def _for_step_time(recipe: Recipe, step_time: float) -> Recipe:
    """A recipe's discount is for a step, and the run's is for a unit of `env.step_time`."""
    if not step_time:
        return recipe
    gamma = recipe.settings.get("gamma", Algorithm.model_fields["gamma"].default)
    own = {"gamma": gamma_for(gamma, step_time)}
    if recipe.usual and "gamma" not in recipe.changes:
        return replace(recipe, usual=recipe.usual | own)
    return replace(recipe, changes=recipe.changes | own)
