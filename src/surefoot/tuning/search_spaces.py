"""Which settings a search varies, and over what."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import model_validator

from surefoot.algorithms.registry import algorithm_name
from surefoot.config.merging import flatten
from surefoot.config.settings import Positive, Real, Settings
from surefoot.errors import InputError
from surefoot.kit import Algorithm
from surefoot.settings.resolving import nest_keys


def _log(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


_GAMMA = {"gamma": [0.9, 0.95, 0.98, 0.99, 0.995, 0.999]}
_LAMBDA = {"gae_lambda": [0.8, 0.9, 0.95, 0.98, 1.0]}
_ENTROPY = {"ent_coef": _log(1e-5, 0.05)}
_GRADIENT = {"learning_rate": _log(1e-4, 5e-3), **_GAMMA}
_REPLAY = {"learning_rate": _log(1e-4, 3e-3), **_GAMMA, "batch_size": [64, 128, 256]}
_SOFT_TARGETS = {**_REPLAY, "tau": _log(0.002, 0.05)}
_EPSILONS = [{"type": "linear", "start": start, "end": 0.02} for start in (1.0, 0.3)]

# A subclass, such as td3 of ddpg or a user's own, takes its nearest base's.
_BUILT_IN: dict[str, dict[str, Any]] = {
    "q-learning": {"learning_rate": _log(0.02, 0.8), **_GAMMA, "epsilon": [*_EPSILONS, 0.1]},
    "reinforce": {"learning_rate": _log(3e-4, 2e-2), **_GAMMA, **_ENTROPY, "n_envs": [2, 4, 8, 16]},
    "actor-critic": {**_GRADIENT, "critic_learning_rate": _log(3e-4, 1e-2), **_ENTROPY},
    "a2c": {**_GRADIENT, **_LAMBDA, **_ENTROPY, "n_steps": [5, 8, 16, 32, 64]},
    "impala": {**_GRADIENT, **_ENTROPY, "n_steps": [8, 16, 32, 64]},
    "trpo": {
        **_GRADIENT,
        **_LAMBDA,
        "max_kl": _log(0.002, 0.05),
        "cg_damping": _log(0.01, 0.3),
        "n_steps": [128, 256, 512, 1024],
    },
    "ppo": {
        "learning_rate": _log(5e-5, 3e-3),
        **_GAMMA,
        **_LAMBDA,
        **_ENTROPY,
        "n_steps": [64, 128, 256, 512],
        "batch_size": [64, 128, 256],
        "n_epochs": [4, 10, 20],
        "clip_range": [0.1, 0.2, 0.3],
    },
    "dqn": {
        **_REPLAY,
        "target_update_interval": [100, 250, 500, 1000, 2500],
        "n_steps": [1, 3, 5],
        "double": [False, True],
        "dueling": [False, True],
    },
    "ddpg": {**_SOFT_TARGETS, "noise_std": _log(0.05, 0.5), "n_steps": [1, 3]},
    "sac": {**_SOFT_TARGETS, "initial_temperature": _log(0.05, 1.0), "n_steps": [1, 3]},
}


@dataclass(frozen=True)
class Choices:
    """One of a list of values, each any JSON data."""

    values: list[Any]

    @property
    def extremes(self) -> list[Any]:
        """The values that must be valid for all to be."""
        return self.values

    def draw(self, trial: Any, key: str) -> Any:
        """Ask an Optuna trial, which can store only plain values, for one."""
        return json.loads(trial.suggest_categorical(key, list(map(json.dumps, self.values))))

    def to_data(self) -> Any:
        """Its form in a file."""
        return self.values


class Range(Settings):
    """A number between two ends."""

    low: Real
    high: Real
    log: bool = False
    step: Positive | None = None
    integer: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high:
            raise ValueError("'low' must be below 'high'")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("with 'log', 'low' must be above 0 and there can be no 'step'")
        if self.integer and any(number % 1 for number in (self.low, self.high, self.step or 1)):
            raise ValueError("it takes whole numbers, so 'low', 'high' and 'step' must be whole")
        return self

    @property
    def extremes(self) -> list[Any]:
        """The values that must be valid for all to be."""
        return [int(end) if self.integer else end for end in (self.low, self.high)]

    def draw(self, trial: Any, key: str) -> Any:
        """Ask an Optuna trial for one."""
        if self.integer:
            return trial.suggest_int(key, *self.extremes, step=int(self.step or 1), log=self.log)
        return trial.suggest_float(key, *self.extremes, step=self.step, log=self.log)

    def to_data(self) -> Any:
        """Its form in a file."""
        return self.model_dump(exclude_defaults=True)


SearchSpace = dict[str, Choices | Range]
"""By each setting's full dotted key."""


def usual_space(cls: type[Algorithm]) -> dict[str, Any]:
    """The built-in space for an algorithm, in the form of a file."""
    names = (algorithm_name(base) for base in cls.__mro__ if issubclass(base, Algorithm))
    general = {key: values for key, values in _GRADIENT.items() if key in cls.model_fields}
    return next((_BUILT_IN[name] for name in names if name in _BUILT_IN), general)


def read_space(
    data: Mapping[str, Any], cls: type[Algorithm], present: Mapping[str, Any], prefix: str = ""
) -> SearchSpace:
    """Check a space. `present` has the flat settings, whose types tell which ranges are whole."""
    space: SearchSpace = {}
    for name, entry in data.items():
        if isinstance(entry, Mapping) and entry and not {"low", "high", "choices"} & entry.keys():
            found = read_space(entry, cls, present, f"{prefix}{name}.")
        else:
            (key,) = flatten(nest_keys({f"{prefix}{name}": None}, cls))
            found = {key: _read_entry(key, entry, type(present.get(key)) is int)}
        if twice := found.keys() & space.keys():
            raise InputError(f"The search space has '{min(twice)}' twice. Keep one of them.")
        space |= found
    return space


def _read_entry(key: str, entry: Any, is_whole: bool) -> Choices | Range:
    if isinstance(entry, Mapping) and entry.keys() == {"choices"}:
        entry = entry["choices"]
    if isinstance(entry, Mapping):
        return Range.parse({"integer": is_whole, **entry}, key)
    if not (isinstance(entry, list) and entry):
        raise InputError(
            f"Bad search space for {key}: {entry!r:.80}. Give a list of choices, or a range such "
            "as {low: 1e-4, high: 1e-2, log: true}. To fix a setting, use --set."
        )
    return Choices(entry)
