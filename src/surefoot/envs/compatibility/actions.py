"""Discrete actions for envs that expect Python's integers, and for those that expect NumPy's."""

import inspect
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

_TAKE_ANY_INTEGER = ("gymnasium.", "ale_py.", "pettingzoo.", "mpe2.", "surefoot.")


class Choice(int):
    """An `int` that also answers as the `np.int64` which `action_space.sample()` would give."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this, after the real type."""
        return np.int64

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy widens a float32 or uint8 array for any integer but an exact `int`."""
        plain = [int(value) if type(value) is Choice else value for value in inputs]
        return getattr(ufunc, method)(*plain, **options)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """An env that sends or saves its action needs no Surefoot on the other side."""
        return int, (int(self),)


def _from_numpy(name: str) -> property:
    return property(lambda choice: getattr(np.int64(int(choice)), name))


for _name in set(dir(np.int64)) - set(dir(int)):
    if not _name.startswith("_"):
        setattr(Choice, _name, _from_numpy(_name))

_choice: Callable[[int], Choice] = lru_cache(maxsize=4096)(Choice)


def as_choice(action: Any) -> Any:
    """An `int` as a `Choice`, and any other action as it is."""
    return _choice(action) if type(action) is int else action


def needs_choices(envs: Iterable[Any]) -> bool:
    """Whether an env, given with any wrappers, is to get each `int` action as a `Choice`."""
    own = [env for env in envs if not type(env).__module__.startswith(_TAKE_ANY_INTEGER)]
    return bool(own) and not any(map(_wants_exact_int, own))


def _wants_exact_int(env: Any) -> bool:
    """Whether its `step` may ask `type(action) is int`, as YAML does, which no subclass passes.

    No one value passes that test and has NumPy's methods too, and a step cannot be tried twice to
    see which the env needs. So the names in its code decide.
    """
    code = getattr(inspect.unwrap(env.step), "__code__", None)
    names = set(code.co_names if code else ())
    tests_the_type = {"type", "int"} <= names or "yaml" in names
    return tests_the_type and names.isdisjoint({"item", "astype", "tolist"})
