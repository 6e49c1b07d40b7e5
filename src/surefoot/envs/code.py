"""Reading an env's code, to tell whether a copy in another process would be the same env."""

import builtins
import dis
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cached_property, partial
from inspect import isdatadescriptor
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

from surefoot.envs.source import EnvSource

# Their functions keep no state that an env could change. Methods of their objects may.
_LIBRARIES = {
    *("surefoot", "gymnasium", "mujoco", "Box2D", "numpy", "scipy", "pandas"),
    *("builtins", "abc", "typing", "types", "dataclasses", "enum", "collections", "copy"),
    *("functools", "itertools", "operator", "heapq", "bisect", "math", "statistics", "random"),
    *("time", "datetime", "os", "posix", "posixpath", "nt", "ntpath", "pathlib", "io", "json"),
}
_CONSTANTS = (type(None), type(...), int, float, complex, str, bytes, range, slice)
_LIBRARY_CONSTANTS = (np.generic, np.dtype, PurePath, Enum)
# `sample` and `rvs` may draw from a generator that all the envs share.
_DOUBTFUL_NAMES = {"setattr", "globals", "eval", "exec", "__import__", "sample", "rvs"}
# These reach other programs or the terminal, or differ between processes.
_DOUBTFUL_FUNCTIONS = (os.system, os.popen, input, hash)
_WRITING = {"write", "write_text", "write_bytes", "dump", "save", "savez", "savetxt", "to_csv"}
_READING = {
    "read",
    "readline",
    "readlines",
    "read_text",
    "read_bytes",
    "load",
    "loadtxt",
    "read_csv",
}
_NEVER_READ = {"render", "metadata", "_abc_impl", "_field_defaults"}


class SharedStateError(Exception):
    """The env may share something with other code in its process. The message says what."""


class EnvCode:
    """All the user's code that an env, its wrappers and its rule can reach, and its constants.

    Making one raises `SharedStateError` unless all that can change lies within the env itself.
    """

    def __init__(self, source: EnvSource, env: gym.Env) -> None:
        self.is_users = False
        self._facts: set[str] = set()
        self._seen: dict[int, object] = {}
        self._names: set[str] = set()  # All that the code uses.
        self._set_in_others: set[str] = set()  # Attributes that it sets, other than on `self`.
        self._class_attributes: set[str] = set()
        if env.render_mode:
            raise SharedStateError("it renders")
        spec, settings = env.unwrapped.spec, source.settings
        entry = spec and spec.entry_point
        maker = load_env_creator(entry) if isinstance(entry, str) else entry
        self._visit("the env", (source.origin, maker))
        self._visit("the rule", source.rule and source.rule.function)
        for arguments in (settings.kwargs, spec.kwargs if spec else {}, *settings.wrappers):
            self._visit_each(arguments)
        self._visit_env(env)
        if shared := self._set_in_others & self._class_attributes:
            raise SharedStateError(f"it may change a class's '{min(shared)}' for other code")
        if self._names & _WRITING and self._names & _READING:
            raise SharedStateError("it may read a file that another copy writes")

    @property
    def facts(self) -> list[str]:
        """What another process must find too. It would not, after a change made at run time."""
        return sorted(self._facts)

    def _visit_env(self, env: gym.Env) -> None:
        """Its wrappers, and any env that one of them holds."""
        if id(env) not in self._seen:
            self._seen[id(env)] = env
            self._visit("the env", type(env))
            for value in vars(env).values():
                if isinstance(value, gym.Env):
                    self._visit_env(value)

    def _visit_each(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self._visit(name, value)

    def _visit(self, name: str, value: Any) -> None:
        if isinstance(value, _CONSTANTS + _LIBRARY_CONSTANTS + (gym.Space,)):
            self._facts.add(f"{name} = {value!r}")
        elif isinstance(value, tuple):
            self._visit_each({f"{name}[{index}]": item for index, item in enumerate(value)})
        elif isinstance(value, frozenset):
            self._visit(name, tuple(sorted(value, key=repr)))
        elif isinstance(value, partial):
            self._visit(name, (value.func, value.args, *value.keywords.items()))
        elif isinstance(value, staticmethod | classmethod):
            self._visit(name, value.__func__)
        elif isinstance(value, property):
            self._visit(name, (value.fget, value.fset))
        elif isinstance(value, cached_property):
            self._visit(name, value.func)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            self._visit_code(name, value)

    def _visit_code(self, name: str, value: Any) -> None:
        is_users = not _is_librarys(value)
        self.is_users |= is_users
        if isinstance(value, type):
            (self._visit_class if is_users else self._visit_library_class)(value)
        elif is_users and isinstance(value, FunctionType) and vars(value).keys() <= {"__wrapped__"}:
            self._visit_function(value)
        elif is_users or not _is_stateless(value):
            raise SharedStateError(f"it may share '{name}' with other code")

    def _visit_library_class(self, cls: type) -> None:
        """People change Gymnasium's envs by setting their constants, or replacing a method."""
        if cls.__module__.startswith("gymnasium."):
            for space in (vars(cls), vars(sys.modules[cls.__module__])):
                kinds = (int, float, FunctionType)
                self._visit_each({key: x for key, x in space.items() if isinstance(x, kinds)})
            self._visit(cls.__name__, cls.__bases__)

    def _visit_class(self, cls: type) -> None:
        for name, value in vars(cls).items():
            is_pythons = name.startswith("_") and name.endswith("_") and not callable(value)
            code = getattr(getattr(value, "__wrapped__", value), "__code__", None)
            is_generated = getattr(code, "co_filename", "") == "<string>"
            if not (is_pythons or name in _NEVER_READ or (is_generated and _is_record(cls))):
                self._visit(f"{cls.__name__}.{name}", value)
        if not _is_record(cls):  # A record's are defaults.
            self._class_attributes |= {k for k, x in vars(cls).items() if isinstance(x, _CONSTANTS)}
        for field in fields(cls) if is_dataclass(cls) else ():
            if callable(field.default_factory):
                self._visit(field.name, field.default_factory)
        self._visit(cls.__name__, cls.__bases__)

    def _visit_function(self, function: FunctionType) -> None:
        title, outer = function.__qualname__, function.__code__.co_freevars
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        self._visit_each(dict(zip(outer, cells, strict=True)) | (function.__kwdefaults__ or {}))
        self._visit(f"a default of {title}", function.__defaults__)
        for code in _with_inner(function.__code__):
            self._facts.add(f"{title}: {code.co_code.hex()} {code.co_names}")
            self._visit(title, tuple(x for x in code.co_consts if not isinstance(x, CodeType)))
            self._names.update(code.co_names)
            if doubtful := _DOUBTFUL_NAMES.intersection(code.co_names):
                raise SharedStateError(f"{title} uses {min(doubtful)}")
            steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
            for index, step in enumerate(steps):
                if _may_change_others(steps, index, outer):
                    raise SharedStateError(f"{title} may change '{step.argval}' for other code")
                if step.opname == "STORE_ATTR" and _owner(steps, index)[1] != "self":
                    self._set_in_others.add(step.argval)
                if step.opname == "LOAD_GLOBAL":
                    self._visit(*_loaded(function, steps[index:]))


def _is_librarys(value: Any) -> bool:
    """A function is judged by where it was written, since a wrapper takes another's name."""
    module = value.__globals__.get("__name__") if isinstance(value, FunctionType) else None
    module = module or getattr(value, "__module__", None) or type(value).__module__
    return str(module).partition(".")[0].lstrip("_") in _LIBRARIES


def _is_stateless(value: Any) -> bool:
    """A library's plain functions are. `random.random` is a method of a shared generator."""
    if isdatadescriptor(value) or any(value is own for own in (np.r_, np.c_, np.s_)):
        return True
    if not callable(value) or any(value is own for own in _DOUBTFUL_FUNCTIONS):
        return False
    return isinstance(getattr(value, "__self__", None), ModuleType | type | None)


def _is_record(cls: type) -> bool:
    return is_dataclass(cls) or issubclass(cls, tuple)


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _loaded(function: FunctionType, steps: list[dis.Instruction]) -> tuple[str, Any]:
    """The global that the first step loads, followed through modules, as in `np.random.rand`."""
    name = steps[0].argval
    value = function.__globals__.get(name, getattr(builtins, name, None))
    for step in steps[1:]:
        if not (isinstance(value, ModuleType) and step.opname in ("LOAD_ATTR", "LOAD_METHOD")):
            break
        name, value = f"{name}.{step.argval}", getattr(value, step.argval, None)
    return name, value


def _owner(steps: list[dis.Instruction], index: int) -> tuple[str, Any]:
    """The operation that gives the object whose attribute a step sets, and any name in it."""
    if steps[index - 1].opname == "SWAP":  # As in `x.n += 1`, where x was loaded before `n`.
        index = max(
            i - 1
            for i, own in enumerate(steps[:index])
            if (own.opname, own.argval) == ("LOAD_ATTR", steps[index].argval)
            and steps[i - 1].opname == "COPY"
        )
    owner = steps[index - 1]
    return owner.opname, owner.argval[-1] if isinstance(owner.argval, tuple) else owner.argval


def _may_change_others(steps: list[dis.Instruction], index: int, outer: tuple[str, ...]) -> bool:
    """Whether a step imports, or sets a global, an enclosing variable or a class's attribute."""
    step = steps[index]
    if step.opname == "STORE_ATTR":
        operation, name = _owner(steps, index)
        return operation in ("LOAD_GLOBAL", "CALL") or name in ("cls", "__class__")
    if step.opname == "STORE_DEREF":
        return step.argval in outer
    return step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME")
