"""Domain randomisation: making the env afresh for each episode, with drawn arguments."""

import re
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
from pydantic import BeforeValidator

from surefoot.core.config.settings import parse_real
from surefoot.core.errors import InputError
from surefoot.core.seeds import derive_seed
from surefoot.envs.compatibility.exits import close_env
from surefoot.envs.compatibility.reading import CompatibilityWrapper
from surefoot.envs.kinds import layers, parameters_of
from surefoot.envs.spaces.wording import brief

_SEEDS = 2**31


def _as_range(given: Any) -> tuple[float, float]:
    given = given.tolist() if hasattr(given, "tolist") else given
    if not (isinstance(given, list | tuple) and len(given) == 2):
        raise ValueError("it must be a range, such as [1, 1.3]")
    low, high = map(parse_real, given)
    if low > high:
        raise ValueError("its low must come before its high")
    is_whole = all(isinstance(end, Integral) for end in given)
    return (int(given[0]), int(given[1])) if is_whole else (low, high)


Range = Annotated[tuple[int | float, int | float], BeforeValidator(_as_range)]
"""The lowest and the highest value to draw. Both are integers, or neither is."""
Draw = dict[str, float]


def draw(ranges: Mapping[str, Range], seed: int) -> Draw:
    """An episode's arguments. Fixing one keyword leaves the draws of the others as they were."""
    drawn = {}
    for keyword, (low, high) in ranges.items():
        share = derive_seed(seed, "randomize", keyword) / _SEEDS
        is_whole = isinstance(low, int)
        drawn[keyword] = low + (int(share * (high - low + 1)) if is_whole else share * (high - low))
    return drawn


def as_declared(
    ranges: Mapping[str, Range], makers: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> dict[str, Range]:
    """The ranges, as reals wherever `kwargs` or a constructor among `makers` has a float."""
    reals = {keyword for keyword, value in kwargs.items() if isinstance(value, float)}
    for maker in makers:
        for keyword, own in parameters_of(maker).items():
            # An annotation may be text, or a union such as `float | None`.
            if isinstance(own.default, float) or re.search(r"\bfloat\b", str(own.annotation)):
                reals.add(keyword)
    return {
        keyword: (float(low), float(high)) if keyword in reals else (low, high)
        for keyword, (low, high) in ranges.items()
    }


class Randomized(CompatibilityWrapper):
    """A wrapper that closes its env at each reset, and makes another from the episode's seed.

    A reset without a seed takes one from this wrapper's generator, which a checkpoint saves.
    """

    remakes_env = True

    def __init__(
        self, env: gym.Env, make: Callable[[Draw], gym.Env], ranges: Mapping[str, Range]
    ) -> None:
        """`env` was made with the lows. The highs are tried at once, so that a fault shows now."""
        super().__init__(env, is_strict=False)
        self._make, self._ranges, self._seeds = make, ranges, np.random.default_rng()
        self.after_making: dict[str, Callable[[], None]] = {}
        """What each new env needs before its reset: the attributes that a callback has set."""
        self._remake({keyword: high for keyword, (_, high) in ranges.items()})

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is None:
            seed = int(self._seeds.integers(_SEEDS))
        else:
            self._seeds = np.random.default_rng(derive_seed(seed, "episodes"))
        self._remake(drawn := draw(self._ranges, seed))
        for prepare in list(self.after_making.values()):
            prepare()
        observation, info = self._read_start(self._reset_env(seed, options))
        return observation, {**info, "randomize": drawn}

    def _remake(self, drawn: Draw) -> None:
        old = self.env
        close_env(old)  # First, since it may hold a port or a licence.
        try:
            new = self._make(drawn)
        except Exception as error:
            error.add_note(f"env.randomize had drawn {drawn}.")
            raise
        if new.unwrapped is old.unwrapped:
            raise InputError("env.randomize needs a factory that makes a new env at each call.")
        for name in ("observation_space", "action_space"):
            if getattr(new, name) != getattr(old, name):
                close_env(new)
                raise InputError(
                    f"env.randomize must not change the env's spaces, and with {drawn} its {name} "
                    f"went from {brief(getattr(old, name))} to {brief(getattr(new, name))}. Give "
                    "the env spaces that hold the whole range."
                )
        if new.render_mode != old.render_mode:  # A camera has set it.
            new.unwrapped.render_mode = old.render_mode
        super().__init__(new, is_strict=False)


def randomized_in(env: gym.Env) -> Randomized | None:
    """The layer of `env` that remakes it, if any."""
    return next((layer for layer in layers(env) if isinstance(layer, Randomized)), None)
