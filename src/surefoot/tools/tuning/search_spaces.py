"""Which settings a search varies, and over what."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from pydantic import model_validator

from surefoot.algorithms.presets import tables_of
from surefoot.algorithms.registry import BUILT_IN, algorithm_name
from surefoot.core.config.merging import flatten
from surefoot.core.config.settings import Positive, Real, Settings, parse_json_data
from surefoot.core.errors import InputError
from surefoot.kit import Algorithm
from surefoot.settings.resolving import nest_keys

if TYPE_CHECKING:
    from optuna.trial import BaseTrial


class Choices(list[Any]):
    """One of a list of values, each any JSON data."""

    def draw(self, trial: "BaseTrial", key: str) -> Any:
        """Ask an Optuna trial, which can store only plain values, for one."""
        return json.loads(trial.suggest_categorical(key, list(map(json.dumps, self))))

    def to_data(self) -> list[Any]:
        """Its form in a file."""
        return list(self)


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
    def extremes(self) -> list[float]:
        """The values that must be valid for all to be."""
        return [int(end) if self.integer else end for end in (self.low, self.high)]

    def draw(self, trial: "BaseTrial", key: str) -> float:
        """Ask an Optuna trial for one."""
        if self.integer:
            low, high = int(self.low), int(self.high)
            return trial.suggest_int(key, low, high, step=int(self.step or 1), log=self.log)
        return trial.suggest_float(key, self.low, self.high, step=self.step, log=self.log)

    def to_data(self) -> dict[str, Any]:
        """Its form in a file."""
        return self.model_dump(exclude_defaults=True)


SearchSpace = dict[str, Choices | Range]
"""By each setting's full dotted key."""


def usual_space(cls: type[Algorithm]) -> dict[str, Any]:
    """The built-in space for an algorithm, or else its nearest base's, in the form of a file."""
    for name in (algorithm_name(base) for base in cls.__mro__ if issubclass(base, Algorithm)):
        if name in BUILT_IN and "search" in tables_of(name):
            return tables_of(name)["search"]
    return {
        key: entry
        for key, entry in tables_of("custom")["search"].items()
        if key in cls.model_fields
    }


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
    entry = list(entry) if isinstance(entry, tuple | range) else entry
    entry = entry.tolist() if hasattr(entry, "tolist") else entry
    if not (isinstance(entry, list) and entry):
        raise InputError(
            f"Bad search space for {key}: {entry!r:.80}. Give a list of choices, or a range such "
            "as {low: 1e-4, high: 1e-2, log: true}. To fix a setting, use --set."
        )
    try:
        return Choices(parse_json_data(entry))
    except ValueError as error:
        raise InputError(f"Bad search space for {key}: {error}.") from None
