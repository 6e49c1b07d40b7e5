"""Naming in settings data that is a DataFrame, arrays or a policy, and finding it again."""

import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any
from weakref import WeakValueDictionary

from surefoot.core.errors import InputError


class LogInMemory:
    """A DataFrame, a dict of arrays or a policy, wrapped so that it is not taken for settings.

    The settings store only its `label`.
    """

    def __init__(self, log: object) -> None:
        policy, digest = _policy_in(log), hashlib.sha256()
        self.log = policy or log
        for part in _contents(policy.weights if policy else log):
            digest.update(part)
        kind = "DataFrame" if _is_frame(log) else "policy" if policy else "arrays"
        self.label = f"<{kind} {digest.hexdigest()[:12]}>"

    def offer(self) -> str:
        """Its label, under which `find_log` gives it back while the call that got it lasts."""
        _offered[self.label] = self
        return self.label


_offered = WeakValueDictionary[str, LogInMemory]()


def is_label(name: str) -> bool:
    """Whether a name stands for a log in memory."""
    return re.fullmatch(r"<(DataFrame|arrays|policy) \w+>", name) is not None


def find_log(label: str) -> object:
    """The DataFrame, the arrays or the policy."""
    if (found := _offered.get(label)) is None:
        raise InputError(
            f"The data was in memory, {label}, which a run does not store, and there is no "
            "checkpoint to go on from. Give it again in Python, with data=."
        )
    return found.log


def with_log_wrapped(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings, with any such log that they give as `data` or `data.source` in a `LogInMemory`."""
    wrapped = dict(settings)
    for key in wrapped.keys() & {"data", "data.source"}:
        if isinstance(value := wrapped[key], Mapping) and _is_log(value.get("source")):
            wrapped[key] = {**value, "source": LogInMemory(value["source"])}
        elif _is_log(value):
            wrapped[key] = LogInMemory(value)
    return wrapped


def _is_frame(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def _policy_in(value: Any) -> Any:
    """A `Policy`, or a `Run`'s; or else None."""
    policy = getattr(value, "policy", value)
    return policy if hasattr(policy, "act_batch") and not callable(value) else None


def _is_log(value: object) -> bool:
    """Whether it is data itself. The settings of `data` may have the same keys, but list names."""
    if not isinstance(value, Mapping) or ("source" in value and not _is_array(value["source"])):
        return _is_frame(value) or bool(_policy_in(value))
    return any(key != "labels" and _is_array(part) for key, part in value.items())


def _is_array(value: Any) -> bool:
    is_listed = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return is_listed and len(value) > 0 and not isinstance(next(iter(value)), str)


def _contents(value: Any) -> Iterator[bytes]:
    if _is_frame(value):
        yield from _contents(value.index)
    if _is_frame(value) or isinstance(value, Mapping):
        for name, part in value.items():
            yield repr(name).encode()
            yield from _contents(part)
    elif hasattr(value, "__array__"):
        array = value.__array__()
        yield from _contents(array.tolist()) if array.dtype.hasobject else [array.tobytes()]
    elif isinstance(value, list | tuple) and any(map(_is_array, value[:1])):
        for part in value:  # Their `repr` would leave out the middle of a large array.
            yield from _contents(part)
    else:
        yield repr(value).encode()
