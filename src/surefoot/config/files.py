"""Reading JSON, YAML and TOML settings as people really save them."""

import io
import json
import os
import re
import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from surefoot.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000
_TOO_DEEP = f"it is nested over {MAX_DEPTH} levels deep"
_TOO_MANY = f"it holds over {MAX_VALUES:,} values, once aliases are expanded"


def read_settings(file: str | os.PathLike[str]) -> dict[str, Any]:
    """The mapping in a settings file. An empty file is an empty mapping."""
    path = Path(file).expanduser()
    parse = _PARSERS.get(path.suffix.lower())
    try:
        with path.open("rb") as stream:
            raw = stream.read(MAX_BYTES + 1)
        if parse is None:
            raise ValueError(f"its name must end in one of {', '.join(_PARSERS)}")
        if len(raw) > MAX_BYTES:
            raise ValueError("it is over 1 MB")
        text = io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw)).read().lstrip("\ufeff")
        values = parse(text) if text.strip() else None
        _check_depth(values)
        if not isinstance(values, dict | None):
            raise ValueError("it must hold a mapping of settings, such as 'steps: 1e6'")
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read the settings file {path}: {_reason(error)}") from None
    return values or {}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """The values of `--set KEY=VALUE` flags, each read as JSON or YAML."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise InputError(f"--set takes KEY=VALUE, such as gamma=0.9; got '{assignment}'.")
        if key in values:
            raise InputError(f"The setting '{key}' is given twice. Keep one of them.")
        try:
            values[key] = _parse_yaml(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"Cannot read the value of {key}: {_reason(error)}") from None
    return values


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return _TOO_DEEP
    if isinstance(error, UnicodeDecodeError):
        line = error.object.count(b"\n", 0, error.start) + 1
        return f"line {line} is not {error.encoding.upper()}; save it as UTF-8"
    return getattr(error, "strerror", None) or str(error)


def _check_depth(value: Any, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)


def _parse_json(text: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise ValueError(f"the key '{key}' is given twice")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        hint = "JSON allows no comments or trailing commas"
        raise ValueError(f"{error.msg} ({_quote(text, error.lineno)}). {hint}.") from None


def _quote(text: str, line: int) -> str:
    """A line, with its tabs and odd spaces made visible."""
    content = "".join(text.split("\n")[line - 1 : line])
    return f"line {line}: {content[:80]!r}"


def _parse_toml(text: str) -> Any:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # tomllib gives a position but not the key, so quote the line.
        position = re.search(r"\(at line (?P<line>\d+)", str(error))
        line = int(position["line"]) if position else text.count("\n") + 1
        reason = str(error).replace("Cannot overwrite a value", "a key is given twice")
        raise ValueError(f"{reason}, in {_quote(text, line)}") from None


def _parse_yaml(text: str) -> Any:
    from ruamel.yaml import YAML, YAMLError

    try:
        _check_yaml_size(YAML(typ="safe", pure=True).parse(text))
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error)
        raise ValueError(problem + (f" ({_quote(text, mark.line + 1)})" if mark else "")) from None
    except (TypeError, LookupError, AssertionError) as error:
        raise ValueError(f"it is not plain YAML data ({error})") from None


def _check_yaml_size(events: Iterable[Any]) -> None:
    """Measure a document from its events, before any alias is expanded."""
    from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

    total, sizes = 0, dict[str, int]()
    open_collections: list[tuple[str, int]] = []
    for event in events:
        total += sizes.get(event.anchor, 1) if isinstance(event, AliasEvent) else 1
        if isinstance(event, CollectionStartEvent):
            open_collections.append((event.anchor, total))
            sizes[event.anchor] = MAX_VALUES  # An alias to an unfinished collection is a cycle.
        elif isinstance(event, CollectionEndEvent):
            anchor, total_at_start = open_collections.pop()
            sizes[anchor] = total - total_at_start
        if len(open_collections) > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if total > MAX_VALUES:
            raise ValueError(_TOO_MANY)


_PARSERS = {".json": _parse_json, ".yaml": _parse_yaml, ".yml": _parse_yaml, ".toml": _parse_toml}
