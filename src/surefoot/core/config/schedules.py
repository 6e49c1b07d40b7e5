"""Values that change as a run goes on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import ValidatorFunctionWrapHandler, WrapValidator, model_serializer, model_validator

from surefoot.core.config.settings import Count, CountOrZero, Real, Settings, parse_real, setting


class Schedule(Settings):
    """A number that follows the run's steps or episodes."""

    type: Literal["constant", "linear", "cosine", "exponential", "piecewise"] = setting(
        "linear", "How the value moves from `start` to `end`, or between `points`."
    )
    start: Real | None = setting(None, "The first value; for `constant`, the only one.")
    end: Real | None = setting(None, "The last value, which is then held.")
    over: Count | None = setting(None, "How long the change takes. Unset: the whole run.")
    unit: Literal["steps", "episodes"] = setting("steps", "What `over` and `points` count.")
    points: tuple[tuple[CountOrZero, Real], ...] | None = setting(
        None, "For `piecewise`: `[time, value]` pairs, joined by straight lines."
    )

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        needed = {"constant": {"start"}, "piecewise": {"points"}}.get(self.type, {"start", "end"})
        given = {name for name in ("start", "end", "points") if getattr(self, name) is not None}
        if given != needed:
            raise ValueError(f"a {self.type} schedule takes {' and '.join(sorted(needed)[::-1])}")
        if self.over is not None and "end" not in needed:
            raise ValueError(f"a {self.type} schedule takes no 'over'")
        if self.type == "exponential" and min(self.levels) <= 0:
            raise ValueError("an exponential schedule needs a start and an end above 0")
        times = [time for time, _ in self.points or ()]
        if self.type == "piecewise" and (not times or times != sorted(set(times))):
            raise ValueError("a piecewise schedule needs points whose times rise")
        return self

    @model_serializer
    def _without_unused_fields(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None}

    @property
    def levels(self) -> list[float]:
        """The values that it passes through, in order."""
        if self.points:
            return [value for _, value in self.points]
        return [value for value in (self.start, self.end) if value is not None]

    @property
    def spans_run(self) -> bool:
        """Whether its pace depends on the run's length."""
        return self.end is not None and self.over is None


@dataclass(slots=True)
class Clock:
    """How far a run has come. The fields are Python numbers, or JAX scalars inside `jit`."""

    step: Any
    """The env steps so far, summed over envs."""
    episode: Any = 0
    """The episodes that have ended."""
    total_steps: Any = float("inf")
    """The run's length in steps, if it has one."""
    total_episodes: Any = float("inf")
    """Its length in episodes, if it has one."""
    exploration: Any = 1.0
    """A factor on off-policy exploration, so that each worker has its own level."""

    def read(self, rate: float | Schedule | None) -> Any:
        """The present value of a number or a schedule."""
        # Q-learning asks at every step, and pydantic makes a failing `isinstance` slow.
        if type(rate) is float or not isinstance(rate, Schedule):
            return rate
        time = self.step if rate.unit == "steps" else self.episode
        if rate.points:
            value, *_ = rate.levels
            for (since, before), (until, after) in pairwise(rate.points):
                value += (after - before) * _clip((time - since) / (until - since))
            return value
        start: Any = rate.start
        if rate.end is None:
            return start
        share = _clip(time / rate.over if rate.over else self._share_of_run())
        if rate.type == "exponential":
            return start * (rate.end / start) ** share
        if rate.type == "cosine":
            xp = share.__array_namespace__() if hasattr(share, "__array_namespace__") else math
            share = (1 - xp.cos(math.pi * share)) / 2
        return start * (1 - share) + rate.end * share

    def _share_of_run(self) -> Any:
        """The larger of the two shares, by comparisons, which serve traced arrays too."""
        by_steps, by_episodes = self.step / self.total_steps, self.episode / self.total_episodes
        return by_steps * (by_steps >= by_episodes) + by_episodes * (by_steps < by_episodes)


def _clip(share: Any) -> Any:
    # Comparisons, unlike min and max, serve Python numbers and traced arrays alike.
    return share * (share > 0) * (share < 1) + (share >= 1)


def _number_or_schedule(high: float, wording: str) -> WrapValidator:
    def check(value: object, _: ValidatorFunctionWrapHandler) -> float | Schedule:
        is_schedule = isinstance(value, Mapping | Schedule)
        rate = Schedule.model_validate(value) if is_schedule else parse_real(value)
        levels = rate.levels if isinstance(rate, Schedule) else [rate]
        if not all(0 <= level <= high for level in levels):
            raise ValueError(f"it must be {wording}")
        return rate

    return WrapValidator(check)


Rate = Annotated[float | Schedule, _number_or_schedule(float("inf"), "0 or more")]
"""The type of a setting that is a number from 0 up, or a `Schedule` of such numbers."""
Chance = Annotated[float | Schedule, _number_or_schedule(1, "between 0 and 1")]
"""The type of a setting that is a number from 0 to 1, or a `Schedule` of such numbers."""
