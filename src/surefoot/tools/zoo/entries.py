"""Finding an env's entry in a Zoo file, and reading its values without evaluating any."""

import ast
import re
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from surefoot.core.config.files import read_settings
from surefoot.core.config.mistakes import brief, suggest
from surefoot.core.errors import InputError
from surefoot.core.naming.classes import short_name
from surefoot.envs.making.names import env_family

_LONGEST_CODE = 10_000


class ZooEntry:
    """An env's values in a Zoo file, to be taken one by one. What is left has no equivalent."""

    def __init__(
        self, values: object, defaults: Mapping[str, Any], notes: list[str], path: str = ""
    ):
        if not isinstance(values, Mapping | None):
            raise ValueError(f"{path or 'the entry'} must be a mapping, not {brief(values)}")
        self.own = {key: value for key, value in (values or {}).items() if value is not None}
        self._left, self.defaults = {**defaults, **self.own}, defaults
        self.notes, self._path = notes, path and f"{path}."

    def __contains__(self, key: str) -> bool:
        return key in self._left

    def take(self, key: str, otherwise: Any = None) -> Any:
        """The entry's value, or else Stable-Baselines3's default."""
        return self._left.pop(key, otherwise)

    def part(self, key: str) -> "ZooEntry":
        """A mapping, which the Zoo may write as Python."""
        taken = self.take(key)
        values = read_python(taken, key) if key in self.own else None
        return ZooEntry(values, self.defaults.get(key, {}), self.notes, self._path + key)

    def lacks(self, key: str, remark: str = "") -> None:
        """Note that the entry's own value has no equivalent."""
        self._left.pop(key, None)
        if key in self.own:
            value = brief(self.own[key])
            self.notes.append(f"{self._path}{key!s:.80}: {value}. {remark}".rstrip())

    def only(self, key: str, ours: object) -> None:
        """A setting that Surefoot has at one value."""
        if self.take(key, ours) != ours:
            self.lacks(key, f"Here it is always {ours}.")

    def close(self) -> None:
        """Note all that nothing took."""
        for key in list(self._left):
            self.lacks(key)


def read_python(value: Any, key: str) -> Any:
    """Data from text such as `dict(net_arch=[64], activation_fn=nn.ReLU)`. Names become text."""
    if not isinstance(value, str):
        return value
    try:
        if len(value) > _LONGEST_CODE:
            raise ValueError(f"it is over {_LONGEST_CODE:,} characters long")
        return _data(ast.parse(value.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(f"{key} cannot be read as Python data: {error}") from None


def _data(node: ast.expr | None) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=pairs):
            return {pair.arg: _data(pair.value) for pair in pairs}
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_data, keys), map(_data, values), strict=True))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [*map(_data, items)]
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
            return ast.literal_eval(node)
    raise ValueError(
        f"it holds code, which is never run ({ast.unparse(node) if node else '**':.60})"
    )


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads((files(__package__) / "defaults.toml").read_text("utf-8"))


def defaults_of(name: str) -> dict[str, Any]:
    """A table of `defaults.toml`, over the one that it is like."""
    own = dict(_tables()[name])
    under = defaults_of(own.pop("like")) if "like" in own else {}
    arguments = under.get("policy_kwargs", {}) | own.get("policy_kwargs", {})
    return under | own | {"policy_kwargs": arguments}


def zoo_name(algorithm: str | None, file: Path) -> str:
    """The Zoo's name for an algorithm. With ours, a file called `tqc.yml` says which kind."""
    ours = {name: own for name in _tables() if (own := defaults_of(name).get("algorithm"))}
    stem = file.stem.lower()
    if (name := (algorithm or stem).lower()) not in ours:
        raise InputError(f"--from-zoo cannot convert '{name:.80}'. Choose from {', '.join(ours)}.")
    if stem in ours and ours[stem] != ours[name]:
        raise InputError(f"{file} is the Zoo's file for {stem}, not for {name}.")
    return stem if stem in ours and name == ours[name] else name


def find_entry(file: Path, env: str) -> tuple[str, Any]:
    """An env's entry, as the Zoo finds it, but with another version of it before `default`."""
    entries, name = read_settings(file), short_name(env)
    if "n_timesteps" in entries:  # One entry, copied out.
        return name, entries
    versions = [key for key in entries if _unversioned(key) == _unversioned(name)]
    general = ["atari", "default"] if env_family(env) == "atari" else ["default"]
    for key in (name, *reversed(versions), *general):
        if key in entries:
            return key, entries[key]
    hint = suggest(name, map(str, entries)) if entries else "It is empty."
    raise InputError(f"{file} has no entry for {name}. {hint}")


def _unversioned(name: object) -> str:
    return re.sub(r"-v\d+$", "", str(name)).lower()
