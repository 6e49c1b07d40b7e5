"""Reading JSON, YAML and TOML settings as people really save them."""

import io
import json
import os
import re
import tomllib
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surefoot.core.config.merging import ARGUMENT_KEYS
from surefoot.core.config.mistakes import brief
from surefoot.core.errors import InputError
from surefoot.core.text import TextFile, find_encoding, is_unicode

if TYPE_CHECKING:
    from ruamel.yaml.nodes import Node

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_CHARACTERS = 10_000_000
_MAX_DIGITS = 4000  # Python reads and prints no longer number.
_TOO_DEEP = f"it is nested over {MAX_DEPTH} levels deep"
_TOO_MANY = f"it holds over {MAX_VALUES:,} values, once any aliases are expanded"
_TOO_LONG = f"it holds over {MAX_CHARACTERS:,} characters, once aliases and keys are written out"
_TOO_MANY_DIGITS = f"it holds a number of over {_MAX_DIGITS:,} digits"
# Comments and strings. No end is required, so that an unclosed one is passed over only once.
_TOML_TEXT = re.compile(
    r"""\#.*|"{3}(?:\\[\s\S]|[^"\\]|"(?!""))*+"{0,5}|'{3}(?:[^']|'(?!''))*+'{0,5}"""
    r"""|"(?:\\.|[^"\\\n])*+"?|'[^'\n]*+'?"""
)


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
        encoding = find_encoding(io.BytesIO(raw))
        text = TextFile(io.BytesIO(raw), encoding).read().lstrip("\N{BYTE ORDER MARK}")
        values = parse(text) if text.strip() else None
        _check_size(values)
        if not (is_unicode(encoding) or str(values).isascii()):
            raise ValueError("its text is not UTF-8, so a name might be misread; save it as UTF-8")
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
            raise InputError(f"--set takes KEY=VALUE, such as gamma=0.9; got {brief(assignment)}.")
        if key in values:
            raise InputError(f"The setting {brief(key)} is given twice. Keep one of them.")
        try:
            values[key] = _parse_yaml(text)
            _check_size({key: values[key]})
        except (ValueError, RecursionError) as error:
            raise InputError(f"Cannot read the value of {key:.80}: {_reason(error)}") from None
    return values


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return _TOO_DEEP
    return getattr(error, "strerror", None) or str(error)[:400]


def _check_size(settings: object) -> None:
    """Refuse what would be costly to check or to store. Plain data for an env may be longer."""
    n_values = n_characters = 0
    waiting = [(settings, 1, 0, False)]
    while waiting:
        value, depth, key_length, is_argument = waiting.pop()
        if isinstance(value, dict):
            for key, item in value.items():
                # At the top, a dotted key stands for that many mappings.
                parts = key.split(".", MAX_DEPTH) if isinstance(key, str) and depth == 1 else [key]
                length = key_length + (len(key) if isinstance(key, str) else 1)
                n_values, n_characters = n_values + len(parts), n_characters + length
                holds_arguments = is_argument or not ARGUMENT_KEYS.isdisjoint(parts)
                waiting.append((item, depth + len(parts), length, holds_arguments))
            waiting += [(key, depth, 0, True) for key in value if not isinstance(key, str)]
        elif isinstance(value, list | tuple | set):
            n_values += 0 if is_argument else len(value)
            inner = (item for item in value if type(item) not in (float, str, bool, type(None)))
            waiting += [(item, depth + 1, key_length, is_argument) for item in inner]
        elif isinstance(value, int) and value.bit_length() > 3.3 * _MAX_DIGITS:
            raise ValueError(_TOO_MANY_DIGITS)
        levels = depth if isinstance(value, dict | list | tuple) else depth - 1
        if levels > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if n_values > MAX_VALUES or n_characters > MAX_CHARACTERS:
            raise ValueError(_TOO_MANY if n_values > MAX_VALUES else _TOO_LONG)


def _parse_json(text: str) -> object:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise ValueError(f"the key {brief(key)} is given twice")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        hint = "JSON allows no comments or trailing commas"
        raise ValueError(f"{error.msg} ({_quote(text, error.lineno)}). {hint}.") from None


def _quote(text: str, line: int) -> str:
    """A line, with its tabs and odd spaces made visible."""
    content = "".join(text.split("\n")[line - 1 : line])
    before, found, _ = text.partition("\xa0")
    odd_line = before.count("\n") + 1
    remark = f"; line {odd_line} has a non-breaking space" if found and odd_line <= line else ""
    return f"line {line}: {content[:80]!r}{remark}"


def _parse_toml(text: str) -> object:
    # The library's time and memory grow with the square of the number of dots in a key.
    phrases = re.findall(r"([^=,\n\[\]{}]++)(=|\]+ *$)?", _TOML_TEXT.sub("_", text), re.MULTILINE)
    if any(phrase.count(".") > MAX_DEPTH for phrase, _ in phrases):
        raise ValueError(_TOO_DEEP)
    if sum(phrase.count(".") + 1 for phrase, ends_key in phrases if ends_key) > MAX_VALUES:
        raise ValueError(_TOO_MANY)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # tomllib gives a position but not the key, so quote the line.
        position = re.search(r"\(at line (?P<line>\d+)", str(error))
        line = int(position["line"]) if position else text.count("\n") + 1
        reason = str(error).replace("Cannot overwrite a value", "a key is given twice")[-200:]
        raise ValueError(f"{reason}, in {_quote(text, line)}") from None


def _parse_yaml(text: str) -> object:
    from ruamel.yaml import YAML, YAMLError
    from ruamel.yaml.composer import MaxDepthExceededError

    if max(text.count(","), text.count("\n")) > MAX_VALUES:  # Parsing these would take seconds.
        raise ValueError(_TOO_MANY)
    yaml = YAML(typ="safe", pure=True)  # The C parser takes no colon in `[wrappers.py:Mine]`.
    yaml.max_depth = MAX_DEPTH + 1
    try:
        document = yaml.compose(text)
        if document is None:
            return None
        _check_yaml_size(document)
        return yaml.constructor.construct_document(document)
    except MaxDepthExceededError:
        raise ValueError(_TOO_DEEP) from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error)
        raise ValueError(
            problem[:200] + (f" ({_quote(text, mark.line + 1)})" if mark else "")
        ) from None
    except (TypeError, LookupError, AssertionError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"it is not plain YAML data ({error})") from None


def _check_yaml_size(document: "Node") -> None:
    """Measure a document as it will be once its aliases and merges are expanded."""
    from ruamel.yaml.nodes import MappingNode

    n_values = n_characters = 0
    waiting = [document]
    while waiting:
        node = waiting.pop()
        if isinstance(node.value, str):
            n_characters += len(node.value)
            if len(node.value) > _MAX_DIGITS and re.fullmatch(r"[-+\d_:.]*", node.value):
                raise ValueError(_TOO_MANY_DIGITS)
        else:
            children = [*chain(*node.value)] if isinstance(node, MappingNode) else node.value
            n_values += len(children)
            waiting += children
        if n_values > MAX_VALUES:
            raise ValueError(_TOO_MANY)
        if n_characters > MAX_CHARACTERS:
            raise ValueError(_TOO_LONG)


_PARSERS = {".json": _parse_json, ".yaml": _parse_yaml, ".yml": _parse_yaml, ".toml": _parse_toml}
