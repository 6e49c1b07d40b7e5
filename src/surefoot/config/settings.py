"""The base of every settings class, its number types, and the wording of its errors."""

import difflib
import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Number
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from surefoot.errors import InputError

# Step counters are 32-bit on the device; the margin lets a run round up to a whole rollout.
MAX_COUNT = 2_000_000_000
_COUNT = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?)([km]?)", re.IGNORECASE)
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6}


def parse_count(value: Any) -> int:
    """A whole number from `1000000`, `1e6`, `"1_000_000"` or `"1M"`."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if match := _COUNT.fullmatch(str(value).strip().replace("_", "")):
        digits, suffix = match.groups()
        number = Decimal(digits) * _SUFFIXES[suffix.lower()]
        if number == number.to_integral_value():
            return int(number)
    raise ValueError("it must be a whole number, such as 1000, 1e6 or 1M")


def parse_real(value: Any) -> float:
    """A finite number, from a number or its text."""
    with suppress(ValueError):
        if isinstance(value, Number | str) and math.isfinite(number := float(str(value))):
            return number
    raise ValueError("it must be a finite number, such as 0.5 or 3e-4")


def parse_json_data(value: Any) -> Any:
    """`value` as it will read once stored, so that a resumed run sees what the first one saw."""

    def plain(item: Any) -> Any:
        if hasattr(item, "tolist"):
            return item.tolist()
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        raise ValueError(
            f"a {type(item).__name__} cannot be stored as JSON; "
            "to pass such objects to an env, give a factory in place of its id"
        )

    return json.loads(json.dumps(value, default=plain))


def _within(parse: Any, low: float, high: float, wording: str) -> BeforeValidator:
    def check(value: Any) -> Any:
        number = parse(value)
        if not low <= number <= high:
            raise ValueError(f"it must be {wording}")
        return number

    return BeforeValidator(check)


Count = Annotated[
    int, Field(ge=1), _within(parse_count, 1, MAX_COUNT, f"between 1 and {MAX_COUNT:,}")
]
CountOrZero = Annotated[
    int, Field(ge=0), _within(parse_count, 0, MAX_COUNT, f"between 0 and {MAX_COUNT:,}")
]
Seed = Annotated[int, Field(ge=0), _within(parse_count, 0, 2**64 - 1, "between 0 and 2**64 - 1")]
Real = Annotated[float, BeforeValidator(parse_real)]
Fraction = Annotated[float, Field(ge=0, le=1), _within(parse_real, 0, 1, "between 0 and 1")]
NonNegative = Annotated[float, Field(ge=0), _within(parse_real, 0, math.inf, "0 or more")]
Positive = Annotated[float, Field(gt=0), _within(parse_real, math.ulp(0), math.inf, "above 0")]
JsonMapping = Annotated[dict[str, Any], BeforeValidator(parse_json_data)]


def setting(default: Any, description: str) -> Any:
    """Declare a setting's default and its help."""
    return Field(default, description=description)


class Settings(BaseModel):
    """An immutable, hashable group of settings that refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="constants"
    )

    @classmethod
    def parse(cls, values: Any, prefix: str = "") -> Self:
        """Check plain data. Errors name each key with `prefix` before it."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(explain(error, cls, prefix)) from None

    def to_data(self) -> dict[str, Any]:
        """The settings as plain JSON data."""
        return self.model_dump(mode="json")

    def __hash__(self) -> int:
        return hash((type(self), self.model_dump_json()))

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence offering the known name nearest to `name`, or all of them."""
    names = list(known)
    by_lower_case = {candidate.lower(): candidate for candidate in names}
    if nearest := difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.55):
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"Choose from: {', '.join(names)}."


def section_type(annotation: Any) -> type[Settings] | None:
    """The settings class within an annotation such as `list[Layer] | None`, if there is one."""
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        return annotation
    return next(filter(None, map(section_type, get_args(annotation))), None)


def explain(error: ValidationError, model: type[Settings], prefix: str = "") -> str:
    """One line for each fault, naming the key, the value and what is allowed."""
    lines = (_explain_fault(fault, model, prefix) for fault in error.errors())
    return "\n".join(dict.fromkeys(lines))


def _explain_fault(fault: Mapping[str, Any], model: type[Settings], prefix: str) -> str:
    path = fault["loc"]
    key = ".".join(str(part) for part in (prefix, *path) if part != "")
    if fault["type"] == "extra_forbidden":
        for part in path[:-1]:
            if part in model.model_fields:
                model = section_type(model.model_fields[part].annotation) or model
        return f"Unknown setting '{key}'. {suggest(str(path[-1]), model.model_fields)}"
    if fault["type"] == "missing":
        return f"The setting '{key}' is required."
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if fault["type"] == "model_type":
        reason = "it must be a mapping of settings"
    if isinstance(fault["input"], dict) and fault["type"] == "value_error":
        return f"Bad settings{f' in {key}' if key else ''}: {reason}."
    return f"Bad value {fault['input']!r:.80} for {key}: {reason}."
