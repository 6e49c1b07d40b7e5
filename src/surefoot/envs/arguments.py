"""Arguments for an env or a wrapper: handed over as they were passed, and stored with their types.

JSON has no tuples, arrays or keys but text. So a section of settings stores each argument's plain
value, and under `$types` what it takes to rebuild the original. An argument that cannot be rebuilt
from data is stored as a label, and must be given again.
"""

import copy
import dataclasses
import datetime
import enum
import hashlib
import json
import random
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import (
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    WithJsonSchema,
    model_serializer,
    model_validator,
)

from surefoot.core.config.settings import Settings
from surefoot.core.errors import InputError

TYPES_KEY = "$types"
_PLAIN = (type(None), bool, int, float, str)
_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple}
_MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict}
_FROM_TEXT: dict[type, Callable[[str], Any]] = {
    type(Path()): Path,
    Decimal: Decimal,
    datetime.date: datetime.date.fromisoformat,
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
}
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


@dataclasses.dataclass(frozen=True)
class NotStored:
    """The label that a stored run has in place of an argument that data cannot rebuild."""

    label: str


class Arguments(dict[str, Any]):
    """The objects that were passed, and their stored form as of then: an env may change them."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        stored = {name: _store_argument(value) for name, value in self.items()}
        self.plain = {name: plain for name, (plain, _) in stored.items()}
        self.types = {name: kind for name, (_, kind) in stored.items() if kind}

    @classmethod
    def of(cls, given: Any) -> "Arguments":
        """`given` as `Arguments`, which it may be already."""
        if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
            raise ValueError("it must be a mapping from the arguments' names to their values")
        return given if isinstance(given, cls) else cls(given)

    def to_stored(self) -> list[Any]:
        """The arguments and their types, as JSON data."""
        return [self.plain, self.types]

    @staticmethod
    def from_stored(stored: list[Any]) -> dict[str, Any]:
        """The inverse of `to_stored`, without any argument that was not data."""
        rebuilt = _rebuild_all(*stored)
        return {name: value for name, value in rebuilt.items() if not isinstance(value, NotStored)}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, dict) and self.plain == Arguments(other).plain

    def __ne__(self, other: object) -> bool:
        return not self == other


EnvArguments = Annotated[
    dict[str, Any],
    PlainValidator(Arguments.of),
    PlainSerializer(lambda given: Arguments.of(given).plain),
    WithJsonSchema({"type": "object", "additionalProperties": True}),
]
"""The type of a setting that holds arguments. Its section derives from `SettingsWithArguments`."""


class SettingsWithArguments(Settings):
    """A section whose `argument_fields` each hold arguments, or a list of such."""

    argument_fields: ClassVar[tuple[str, ...]]

    @model_validator(mode="before")
    @classmethod
    def _rebuild_arguments(cls, values: Any) -> Any:
        if not (isinstance(values, Mapping) and isinstance(values.get(TYPES_KEY), Mapping)):
            return values
        values = dict(values)
        for field, types in values.pop(TYPES_KEY).items():
            held = values.get(field) if field in cls.argument_fields else None
            if isinstance(held, Mapping):
                values[field] = _rebuild_all(held, types)
            elif isinstance(held, list) and isinstance(types, list) and len(held) == len(types):
                values[field] = list(map(_rebuild_all, held, types))
        return values

    @model_serializer(mode="wrap")
    def _store_types(self, serialise: SerializerFunctionWrapHandler) -> Any:
        types: dict[str, Any] = {}
        for field in self.argument_fields:
            held = getattr(self, field)
            if isinstance(held, Mapping):
                if found := Arguments.of(held).types:
                    types[field] = found
            elif held and any(each := [Arguments.of(arguments).types for arguments in held]):
                types[field] = each
        return serialise(self) | ({TYPES_KEY: copy.deepcopy(types)} if types else {})


def check_given(arguments: Mapping[str, Any], whose: str, remedy: str) -> None:
    """Refuse to go on without an argument that its run could not store."""
    for name, value in arguments.items():
        if isinstance(value, NotStored):
            raise InputError(
                f"{whose} argument '{name}' was {value.label}, which cannot be stored with a run. "
                f"Give it again from Python, with {remedy}."
            )


def unshared(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, with data and generators copied, so that no env changes another's."""
    types = Arguments.of(arguments).types
    return {
        name: value
        if types.get(name) == ["object"] and not isinstance(value, _GENERATORS)
        else copy.deepcopy(value)
        for name, value in arguments.items()
    }


class _NotDataError(Exception):
    """A value holds something that JSON and a type cannot describe."""


def _store_argument(value: Any) -> tuple[Any, Any]:
    if isinstance(value, NotStored):
        return value.label, ["object"]
    with suppress(RecursionError, TypeError):  # It holds itself, or a cell that has no hash.
        try:
            return _store(value)
        except _NotDataError:
            return _label(value), ["object"]
    return f"<{type(value).__name__}>", ["object"]


def _store(value: Any) -> tuple[Any, Any]:
    """A value as JSON data, and its type: None if that is just what JSON gives back."""
    cls = type(value)
    if cls in _PLAIN:
        return value, None
    if cls in _FROM_TEXT:
        return str(value), ["text", "Path" if isinstance(value, Path) else cls.__name__]
    if (cls is np.ndarray or isinstance(value, np.generic)) and _is_data(value.dtype):
        dtype = "str" if value.dtype.kind == "U" else value.dtype.name
        return value.tolist(), ["array", dtype, [*value.shape]] if cls is np.ndarray else [dtype]
    if cls in (set, frozenset):
        plain, kind = _store(tuple(sorted(value, key=repr)))
        return plain, [cls.__name__, kind]
    if cls in _COLLECTIONS.values():
        stored = [_store(item) for item in value]
        kinds = [kind for _, kind in stored]
        described = [cls.__name__, kinds] if any(kinds) else ["tuple"] if cls is tuple else None
        return [plain for plain, _ in stored], described
    if cls in _MAPPINGS.values():
        (keys, key_kinds), (values, kinds) = _store(list(value)), _store(list(value.values()))
        is_text = [type(key) is str for key in value]
        names = [key if text else json.dumps(key) for key, text in zip(keys, is_text, strict=True)]
        if len(set(names)) == len(names):
            is_plain = cls is dict and all(is_text) and not kinds
            described = None if is_plain else [cls.__name__, names, keys, key_kinds, kinds]
            return dict(zip(names, values, strict=True)), described
    raise _NotDataError


def _is_data(dtype: np.dtype) -> bool:
    return dtype.kind == "U" or (dtype.kind in "biuf" and dtype.itemsize <= 8)


def _rebuild_all(arguments: Any, types: Any) -> Any:
    if not (isinstance(arguments, Mapping) and isinstance(types, Mapping)):
        return arguments
    return {name: _rebuild_argument(value, types.get(name)) for name, value in arguments.items()}


def _rebuild_argument(value: Any, kind: Any) -> Any:
    """A stored value in its own type. One given in its place, that does not fit, stays as is."""
    if kind == ["object"]:
        is_label = isinstance(value, str) and value.startswith("<") and value.endswith(">")
        return NotStored(value) if is_label else value
    plain, own_kind = _store_argument(value)
    if kind and not own_kind:
        with suppress(ValueError, TypeError, LookupError, ArithmeticError, _NotDataError):
            rebuilt = _rebuild(plain, kind)
            again, _ = _store(rebuilt)
            if json.dumps(again, sort_keys=True) == json.dumps(plain, sort_keys=True):
                return rebuilt
    return value


def _rebuild(plain: Any, kind: Any) -> Any:
    match kind:
        case None:
            return plain
        case ["tuple"]:
            return tuple(plain)
        case [("list" | "tuple") as name, kinds]:
            return _COLLECTIONS[name](_rebuild(*pair) for pair in zip(plain, kinds, strict=True))
        case [("set" | "frozenset") as name, items]:
            return (set if name == "set" else frozenset)(_rebuild(plain, items))
        case [("dict" | "OrderedDict") as name, names, keys, key_kinds, kinds]:
            values = _rebuild([plain[key] for key in names], kinds)
            return _MAPPINGS[name](zip(_rebuild(keys, key_kinds), values, strict=True))
        case ["text", name]:
            readers = {cls.__name__: read for cls, read in _FROM_TEXT.items()} | {"Path": Path}
            return readers[name](plain)
        case ["array", str(dtype), shape] if dtype in np.sctypeDict:
            return np.array(plain, dtype).reshape(shape)
        case [str(dtype)] if dtype in np.sctypeDict:
            return np.array(plain, dtype)[()]
    raise ValueError


def _label(value: Any) -> str:
    """Its type and, as far as that is the same in every process, a digest of what it holds."""
    if isinstance(value, enum.Enum):
        return f"<{type(value).__name__}.{value.name}>"
    if isinstance(name := getattr(value, "__qualname__", None), str):
        return f"<{name}>"
    contents = _contents(value)
    digest = hashlib.sha256(contents.encode(errors="replace")).hexdigest()[:12]
    return f"<{type(value).__name__}{f' {digest}' if contents else ''}>"


def _contents(value: Any) -> str:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame | pandas.Series | pandas.Index):
        rows = np.asarray(pandas.util.hash_pandas_object(value)).tobytes().hex()
        return f"{list(getattr(value, 'columns', ()))} {rows}"
    if isinstance(value, Fraction | range | bytes | complex | datetime.timedelta):
        return repr(value)
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    elif isinstance(value, Mapping):
        value = list(value.items())
    elif isinstance(value, np.ndarray):
        value = value.ravel().tolist()
    if not isinstance(value, list | tuple):
        return ""
    return repr([_part(item) for item in value])


def _part(item: Any) -> Any:
    try:
        return _store(item)
    except _NotDataError:
        return _label(item)
