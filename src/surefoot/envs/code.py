"""Whether a copy of an env in another process would be the same env.

It would not if the env shares something that can change, such as a global list or a class's
attribute. Watching it play would miss what changes rarely, so this follows each name in the user's
source instead. Any doubt counts as sharing, which costs only speed.
"""

import ast
import builtins
import linecache
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, cached_property, partial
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
    *("surefoot", "gymnasium", "mujoco", "Box2D", "ale_py", "numpy", "scipy", "pandas"),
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
    *("read", "readline", "readlines", "read_text", "read_bytes", "load", "loadtxt", "read_csv"),
}
_NEVER_READ = {"render", "metadata", "_abc_impl", "_field_defaults"}

Scope = Mapping[str, Any]
"""The value of each name that a function may read as a global."""


class SharedStateError(Exception):
    """The env may share something with other code in its process. The message says what."""


class EnvCode:
    """All the user's code that an env, its wrappers and its rule can reach, and its constants.

    Making one raises `SharedStateError` unless all that can change lies within the env itself.
    """

    def __init__(self, source: EnvSource, env: gym.Env) -> None:
        self.is_users = False  # Whether any of the code is the user's own.
        self._facts: set[str] = set()
        self._seen: dict[int, object] = {}  # Each is held, so that its id is not reused.
        self._names: set[str] = set()  # Every global and attribute that the code names.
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
        """The code and its constants, as text. A worker's differ after a change at run time."""
        return sorted(self._facts)

    def _visit_env(self, env: gym.Env) -> None:
        """Visit the class of each wrapper, and of any env that one of them holds."""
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
        """Note a constant, take a container apart, or read what must be code."""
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
        is_users = not _is_from_library(value)
        self.is_users |= is_users
        if is_users and isinstance(value, type):
            self._visit_class(value)
        elif isinstance(value, type):
            self._visit_library_class(value)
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
        title, enclosed = function.__qualname__, function.__code__.co_freevars
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        self._visit_each(dict(zip(enclosed, cells, strict=True)) | (function.__kwdefaults__ or {}))
        self._visit(f"a default of {title}", function.__defaults__)
        scope = {}
        for code in _with_inner(function.__code__):
            self._facts.add(f"{title}: {code.co_code.hex()} {code.co_names}")
            self._visit(title, tuple(x for x in code.co_consts if not isinstance(x, CodeType)))
            self._names.update(code.co_names)
            if doubtful := _DOUBTFUL_NAMES.intersection(code.co_names):
                raise SharedStateError(f"{title} uses {min(doubtful)}")
            own = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
            for name in set(code.co_names) - own:
                scope[name] = function.__globals__.get(name, getattr(builtins, name, None))
        body = _body_of(function, scope)
        for node in ast.walk(body):
            self._check_statement(node, function, scope)
        for name, value in _globals_read(body, scope):
            self._visit(name, value)

    def _check_statement(self, node: ast.AST, function: FunctionType, scope: Scope) -> None:
        """Refuse an import, and an assignment to a global, an enclosed variable or a class."""
        match node:
            case ast.Import() | ast.ImportFrom() | ast.Global():
                is_shared = True
            case ast.Nonlocal(names):
                is_shared = any(name in function.__code__.co_freevars for name in names)
            case ast.Attribute(owner, name, ast.Store() | ast.Del()):
                target = ast.unparse(owner)
                is_class = target == "cls" or target.endswith(".__class__")
                is_shared = is_class or target in scope or isinstance(owner, ast.Call)
                if target != "self":
                    self._set_in_others.add(name)
            case _:
                return
        if is_shared:
            text = ast.unparse(node)
            raise SharedStateError(f"{function.__qualname__} may affect other code by '{text}'")


def _is_from_library(value: Any) -> bool:
    """Whether `_LIBRARIES` define it. A function's globals tell: decorators copy `__module__`."""
    module = value.__globals__.get("__name__") if isinstance(value, FunctionType) else None
    module = module or getattr(value, "__module__", None) or type(value).__module__
    return str(module).partition(".")[0].lstrip("_") in _LIBRARIES


def _is_stateless(value: Any) -> bool:
    """Whether a library's object is a plain function. `random.random` is a generator's method."""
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


def _body_of(function: FunctionType, scope: Scope) -> ast.Module:
    """A function's statements, from its file. Lambdas that share a line are read together."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    body = ast.Module(_bodies_by_line(source).get(code.co_firstlineno, []), [])
    words = set(re.findall(r"\w+", ast.unparse(body)))
    used = {name for name in scope if name in function.__globals__ and name[0].isalpha()}
    if not (body.body and used <= words):
        raise SharedStateError(f"the source of {function.__qualname__} is gone or has changed")
    return body


@cache
def _bodies_by_line(source: str) -> dict[int, list[ast.stmt]]:
    """The body of each function in a file, by its first line, which may be a decorator's."""
    bodies = defaultdict[int, list[ast.stmt]](list)
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef):
            bodies[(node.decorator_list[0] if node.decorator_list else node).lineno] += node.body
        elif isinstance(node, ast.Lambda):
            bodies[node.lineno].append(ast.Expr(node.body))
    return bodies


def _globals_read(node: ast.AST, scope: Scope) -> Iterator[tuple[str, Any]]:
    """The name and the value of each global within a piece of source."""
    with suppress(LookupError):
        value = _global_named(node, scope)
        yield ast.unparse(node), value
        return
    for child in ast.iter_child_nodes(node):
        yield from _globals_read(child, scope)


def _global_named(node: ast.AST, scope: Scope) -> Any:
    """The value of a name, followed through modules as in `np.random.rand`; or a `LookupError`."""
    if isinstance(node, ast.Name):
        return scope[node.id]
    if isinstance(node, ast.Attribute):
        owner = _global_named(node.value, scope)
        if isinstance(owner, ModuleType):
            return getattr(owner, node.attr, None)
    raise LookupError
