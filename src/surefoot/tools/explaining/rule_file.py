"""The text of a rule's file: what it reads, how it keeps to masks and bounds, and what it gives."""

import ast
import keyword
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, count
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.envs.spaces.actions.codec import ActionCodec, is_unbounded
from surefoot.envs.spaces.actions.masks import JOINT_KEY, with_held
from surefoot.envs.spaces.entries import Entry
from surefoot.envs.spaces.nesting import Path, label
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.tools.explaining.decisions import Decision
from surefoot.tools.explaining.formulas import WIDTH, number
from surefoot.tools.explaining.inputs import Input
from surefoot.tools.explaining.playing import State

_HEAD = '''"""A short rule that imitates a trained policy. Written by `surefoot explain`."""

import numpy as np


def rule(observation, info):
'''
_TAKEN = r"np|observation|info|allowed|joint|score|room|action(_\d+)?|int|float|len|__debug__"
_LONGEST_NAME = 30


def identifiers(inputs: Sequence[Input]) -> dict[Input, str]:
    """A Python name for each, as near to the user's as can be."""
    found: dict[str, Input] = {}
    for own in inputs:
        text = unicodedata.normalize("NFKC", own.name.removeprefix("observation."))
        text = "".join(letter if f"x{letter}".isidentifier() else " " for letter in text)
        text = "_".join(text[:_LONGEST_NAME].split())
        text = unicodedata.normalize("NFKC", text if text.isidentifier() else f"x{text}")
        while keyword.iskeyword(text) or re.fullmatch(_TAKEN, text):
            text += "_"
        numbered = (f"{text}_{n}" if n > 1 else text for n in count(1))
        found[next(name for name in numbered if name not in found)] = own
    return {own: name for name, own in found.items()}


class RuleFile:
    """What all the rules for one env have in common."""

    def __init__(self, inputs: Sequence[Input], actions: ActionCodec, states: list[State]) -> None:
        self.variables, self.actions = identifiers(inputs), actions
        self.masks = dict(_masks(actions, states)) if actions.options else {}
        """The expression that reads each: `allowed` is a flat one, and `joint` a joint one."""

    def text(self, decided: Mapping[Decision, str], body: list[str]) -> str:
        """The whole file, around statements that leave each decision in its variable."""
        values = {}
        body = [*(f"{name} = {value}" for name, value in self.masks.items()), *body]
        for entry in (*self.actions.choice_entries, *self.actions.real_entries):
            parts = {own: name for own, name in decided.items() if own.entry == entry}
            *steps, values[entry.path] = self._entry(entry, parts)
            body += steps
        body.append(f"return {_nested(self.actions.space, values)}")
        used = {getattr(node, "id", None) for node in ast.walk(ast.parse("\n".join(body)))}
        return _HEAD + "".join(f"    {line}\n" for line in [*self._reading(used), *body])

    def _reading(self, used: set[str | None]) -> Iterator[str]:
        inputs = [own for own, name in self.variables.items() if name in used]
        for path in sorted({own.path for own in inputs}, key=str):
            group = sorted((own for own in inputs if own.path == path), key=lambda own: own.index)
            array, first = f"np.asarray({label('observation', path)}, float)", group[0]
            if first.n_rows:
                array += ".T" if len(first.shape) > 1 else ""
            elif len(first.shape) != 1:
                array += ".ravel()"
            names, places = [self.variables[own] for own in group], [own.index for own in group]
            size = max((WIDTH - len(array)) // (max(map(len, names)) + 5), 4)
            for start in range(0, len(group), size):
                some = places[start : start + size]
                index = f"[{some if some[1:] else some[0]}]"
                if len(first.shape) == 1 and (first.n_rows or 1 < len(some) == first.shape[0]):
                    index = ""
                yield f"{', '.join(names[start : start + size])} = {array}{index}"

    def choosing(self, decision: Decision, names: list[str], is_scored: bool) -> list[str]:
        """Statements that take the allowed option with the best `score`, or else the nearest.

        `names` are the variables of the decisions so far, and last this one's.
        """
        *earlier, name = names
        if not (self.masks and decision.n_options):
            return [f"{name} = score.argmax(-1)"] if is_scored else []
        nearness = f"-np.abs(np.subtract.outer({name}, np.arange({decision.n_options})))"
        allowed, score = self._allowed(decision, earlier), "score" if is_scored else nearness
        return [f"{name} = np.where({allowed}, {score}, -np.inf).argmax(-1)"]

    def _allowed(self, decision: Decision, earlier: list[str]) -> str:
        options, entry = self.actions.options, decision.entry
        if "joint" in self.masks:
            rest = f"joint[{', '.join(earlier)}]" if earlier else "joint"
            return f"{rest}.reshape({decision.n_options}, -1).any(1)"
        starts = [0, *accumulate(options)]
        if decision.is_by_row:
            start, stop = starts[entry.start], starts[entry.stop]
            first = sum(entry.options[: decision.index])
            rows = f"allowed[{start}:{stop}].reshape({decision.n_rows}, -1)"
            return f"{rows}[:, {first}:{first + decision.n_options}]"
        start = starts[entry.start + decision.index]
        return f"allowed[{start}:{start + decision.n_options}]" if len(options) > 1 else "allowed"

    def _entry(self, entry: Entry, parts: Mapping[Decision, str]) -> list[str]:
        """Any statements that an entry needs, and then its value."""
        first, names = next(iter(parts)), ", ".join(parts.values())
        value, shape = f"[{names}]", tuple[int, ...]([len(parts)])
        if len(parts) == 1 and entry.shape == ((first.n_rows,) if first.is_by_row else ()):
            value, shape = names, entry.shape
        elif first.is_by_row:
            value, shape = f"np.transpose({value})", (first.n_rows, len(parts))
        if shape != entry.shape:
            value = f"np.reshape({value}, {entry.shape})"
        dtype = np.dtype(entry.space.dtype)
        if entry.options:
            low = entry.starts.reshape(entry.shape)
            high = low + np.reshape(entry.options, entry.shape) - 1
            value = f"np.add({value}, {_literal(low)})" if low.any() else value
        else:
            low, high = entry.space.low, entry.space.high
        cast = f".astype(np.{dtype.name})"
        if self.actions.total is not None and not entry.options:
            name = next(iter(parts.values()))
            start = [] if value == name else [f"{name} = np.array({value})"]
            return [*start, *_keeping_total(name, low, high, self.actions.total), f"{name}{cast}"]
        if dtype.kind != "f":
            value = f"np.rint({value})"
        value = f"np.clip({value}, {_literal(low)}, {_literal(high)})"
        if isinstance(entry.space, gym.spaces.Discrete):
            is_exact = (first.first_row is not None or self.masks) and not low
            return [f"int({names if is_exact else value})"]
        return [f"{value}{cast}"]


def _keeping_total(name: str, low: np.ndarray, high: np.ndarray, total: float) -> Iterator[str]:
    """Shares in proportion, with whatever lies above a high passed on to the others."""
    spare = total - low.sum(dtype=float)
    floor, ceiling = _literal(low), _literal(np.minimum(high, low + np.ceil(spare)))
    yield f"{name} = np.maximum({name} - {floor}, 1e-9)"
    yield f"{name} = np.minimum({floor} + {number(spare)} * {name} / {name}.sum(), {ceiling})"
    yield f"room = {ceiling} - {name} + 1e-12"
    yield f"{name} += room / room.sum() * ({number(total)} - {name}.sum())"
    if low.dtype.kind != "f":
        whole = f"np.diff(np.floor({name}.cumsum() + 0.499), prepend=0)"
        yield f"{name} = {whole}.reshape({name}.shape)"
    yield f"{name} = np.clip({name}, {floor}, {ceiling})"


def _literal(values: np.ndarray) -> str:
    """A bound: one number if they are all alike."""
    if np.unique(values).size > 1:
        return f"[{', '.join(map(_literal, values))}]"
    value = values.flat[0]
    if is_unbounded(value):
        return "np.inf" if value > 0 else "-np.inf"
    return str(int(value)) if value % 1 == 0 else str(value)


def _nested(space: gym.Space, values: Mapping[Path, str], path: Path = ()) -> str:
    if isinstance(space, gym.spaces.Dict):
        pairs = (f"{key!r}: {_nested(own, values, (*path, key))}" for key, own in space.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(space, gym.spaces.Tuple):
        parts = (_nested(own, values, (*path, index)) for index, own in enumerate(space))
        return f"({', '.join(parts)},)"
    return values[path]


def _masks(actions: ActionCodec, states: list[State]) -> Iterator[tuple[str, str]]:
    """Each mask's variable, and an expression that reads it from wherever the env gives it."""
    options, flat = actions.options, [own.info.get(MASK_KEY) for own in states]
    source = f"info[{MASK_KEY!r}]"
    if all(mask is None for mask in flat):
        flat = [with_held(None, own.observation) for own in states]
        source = f"observation[{MASK_KEY!r}]"
    if given := [mask for mask in flat if mask is not None]:
        flags = _flags(source, given[0])
        if len(given) < len(flat):
            flags += f" if info.get({MASK_KEY!r}) is not None else np.ones({sum(options)})"
        yield "allowed", f"np.asarray({flags}, bool).ravel()"
    if any(own.info.get(JOINT_KEY) is not None for own in states):
        joint = f"np.asarray(info.get({JOINT_KEY!r}, np.ones({options})), bool)"
        for axis, stop in enumerate(accumulate(options) if given else ()):
            later = ", None" * (len(options) - axis - 1)
            joint += f" & allowed[{stop - options[axis]}:{stop}{later}]"
        yield "joint", joint


def _flags(source: str, mask: Any) -> str:
    """An expression for a mask that may come in parts, as one array."""
    if isinstance(mask, Mapping):
        keys = [key for key in sorted(mask, key=str) if mask[key] is not None]
    elif isinstance(mask, tuple | list) and any(hasattr(part, "__len__") for part in mask):
        keys = [index for index, part in enumerate(mask) if part is not None]
    else:
        return source
    if len(keys) > 3 and keys == [*range(len(mask))]:
        return f"np.concatenate({source}, None)"
    parts = ", ".join(_flags(f"{source}[{key!r}]", mask[key]) for key in keys)
    return f"np.concatenate([{parts}], None)"
