"""Digests of the user's own code, and of the values that it holds, alike in every process."""

import ast
import dis
import enum
import hashlib
import inspect
import os
import site
import sys
import sysconfig
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib.util import resolve_name
from itertools import islice
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace

import gymnasium as gym
import numpy as np

from surefoot.core.naming.paths import local_path

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, PurePath, enum.Enum)
_MOST_ITEMS = 20_000
_MOST_NUMBERS = 1_000_000  # Read from one array.
_DEEPEST = 20


class Fingerprint:
    """A digest of some objects: the user's files and code behind them, and their arguments.

    A script or a notebook also holds seeds and plots, so there only the definitions count.
    """

    def __init__(self) -> None:
        self._files: dict[Path, str] = {}
        self._code: list[str] = []
        self._arguments: list[str] = []
        self._seen: dict[int, object] = {}  # Each is kept, so that its id is not used again.

    def digests(self) -> dict[str, str]:
        """Of `files`, `code` and `arguments`, those that it has. No path is in any of them."""
        files = sorted(self._files.values())
        parts = {"files": files, "code": self._code, "arguments": self._arguments}
        return {name: _digest(ascii(found).encode()) for name, found in parts.items() if found}

    def add(self, item: object, depth: int = 0) -> None:
        """Take in a class, a function, a module or any value."""
        if isinstance(item, _PLAIN):
            with suppress(ValueError):  # A number too long to print.
                self._arguments.append(repr(item))
        elif id(item) not in self._seen and depth < _DEEPEST and len(self._seen) < _MOST_ITEMS:
            self._seen[id(item)] = item
            with suppress(Exception):  # An object that resists inspection must not stop a run.
                for part in islice(self._parts(item), _MOST_ITEMS):
                    self.add(part, depth + 1)

    def _parts(self, item: object) -> Iterator[object]:
        if isinstance(item, ModuleType):
            self._add_file(item)
        elif isinstance(item, type):
            yield from self._class_parts(item)
        elif isinstance(item, FunctionType):
            yield from self._function_parts(item)
        elif isinstance(item, partial):
            yield from (item.func, item.args, item.keywords)
        elif isinstance(item, MethodType):
            yield from (item.__func__, item.__self__)
        elif isinstance(item, staticmethod | classmethod | property):
            yield item.fget if isinstance(item, property) else item.__func__
        elif isinstance(item, gym.Space):
            yield repr(item)
        elif isinstance(item, Mapping):
            yield from (part for pair in item.items() for part in pair)
        elif isinstance(item, list | tuple | set | frozenset):
            yield from item if isinstance(item, list | tuple) else sorted(item, key=repr)
        elif hasattr(type(item), "__array__"):
            yield from _array_parts(np.asarray(item))
        else:
            yield from _object_parts(item)

    def _class_parts(self, cls: type) -> Iterator[object]:
        module = sys.modules.get(cls.__module__)
        self._add_file(module)
        if _is_library(module):
            return
        yield from cls.__bases__
        if users_file(module) is None or "<locals>" in cls.__qualname__:
            members = vars(cls).values()
            changing = {n for f in members if inspect.isfunction(f) for n in _written(f.__code__)}
            for name, member in vars(cls).items():
                if inspect.isfunction(member) or not (name.startswith("_") or name in changing):
                    yield member

    def _function_parts(self, function: FunctionType) -> Iterator[object]:
        module, code = sys.modules.get(function.__module__), function.__code__
        self._add_file(module)
        held = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        values = {name: cell.cell_contents for name, cell in held.items()}
        if _is_library(module):
            yield from values.values()
            return
        names = [name for inner in _nested(code) for name in inner.co_names]
        self._code += map(_describe, _nested(code))
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        if users_file(module):  # Its data is in its file.
            used = {name: value for name, value in used.items() if callable(value)}
        yield from (function.__defaults__ or (), function.__kwdefaults__ or ())
        changing, collects = _written(code), not {"append", "extend", "add"}.isdisjoint(names)
        for name, value in (values | used).items():
            if name not in changing and not (collects and isinstance(value, list | set)):
                yield value

    def _add_file(self, module: ModuleType | None) -> None:
        """With the user's other files that it imports."""
        if module is None or (file := users_file(module)) is None or file in self._files:
            return
        source = local_path(file).read_bytes()
        self._files[file] = _digest(b"\n".join(source.splitlines()))
        for name in _imported(source, module.__package__):
            self._add_file(sys.modules.get(name))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _array_parts(array: np.ndarray) -> Iterator[object]:
    sample = array.flat[:: array.size // _MOST_NUMBERS + 1]
    yield from (
        array.shape,
        sample.tolist() if array.dtype.hasobject else _digest(sample.tobytes()),
    )


def _object_parts(item: object) -> Iterator[object]:
    """Its class, and what its constructor was given. The rest may change as it is used."""
    cls, held = type(item), getattr(item, "__dict__", {})
    yield from (cls.__name__, cls)
    if isinstance(item, Namespace | SimpleNamespace):
        yield held
    elif spec := isinstance(item, gym.Env) and held.get("spec"):
        yield from (spec.id, spec.kwargs)
    else:
        for name in inspect.signature(cls).parameters:
            yield held.get(name, held.get(f"_{name}"))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _describe(code: CodeType) -> str:
    """What it does, wherever in a file it stands."""
    constants = [
        sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
        for constant in code.co_consts
        if not isinstance(constant, CodeType)
    ]
    return repr([code.co_code, code.co_names, constants])


def _written(code: CodeType) -> set[str]:
    """The names of counters and the like, which are state and not arguments."""
    steps = (step for inner in _nested(code) for step in dis.get_instructions(inner))
    return {s.argval for s in steps if s.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")}


def _imported(source: bytes, package: str | None) -> Iterator[str]:
    """What a file imports as it loads. An import in a function may not have happened yet."""
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            origin = resolve_name("." * statement.level + (statement.module or ""), package)
            yield from (origin, *(f"{origin}.{alias.name}" for alias in statement.names))


def users_file(module: ModuleType | None) -> Path | None:
    """The file of a module of the user's that is not their script."""
    file = getattr(module, "__file__", None) or ""
    is_own = module and module.__name__ != "__main__" and not _is_library(module)
    return Path(file) if is_own and file.endswith(".py") else None


def _is_library(module: ModuleType | None) -> bool:
    if module is None or module.__name__ == "__main__":
        return False
    file = getattr(module, "__file__", None)
    return file is None or file.startswith(_library_folders())


@cache
def _library_folders() -> tuple[str, ...]:
    installed = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    ours = Path(__file__).parent.parent
    folders = (*installed, *site.getsitepackages(), site.getusersitepackages(), ours)
    return tuple(f"{folder}{os.sep}" for folder in folders)
