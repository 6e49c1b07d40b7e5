"""From states and the policy's actions in them, to the text of some short rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from surefoot.envs.spaces.actions.masks import mask_in, with_held
from surefoot.tools.explaining.decisions import Decision
from surefoot.tools.explaining.formulas import Features, Formula, Lines, assignment, fit_tree
from surefoot.tools.explaining.playing import State
from surefoot.tools.explaining.rule_file import RuleFile

MOST_LINES = 25
_MOST_TERMS, _FEW_TERMS, _MOST_SAMPLES, _MOST_SCORED = 18, 7, 10_000, 6
Kind = Literal["formula", "score", "tree"]
"""A formula for an amount or an option's number; a score for each option or row; or a tree."""


def kind_for(decision: Decision, wanted: Kind) -> Kind:
    """The kind of rule for a decision: the `wanted` one, if that suits it."""
    if decision.first_row is not None:
        return "score"
    suits = decision.n_options > 2 if wanted == "score" else not decision.is_by_row
    return wanted if suits else "formula"


@dataclass(frozen=True)
class RuleForm:
    """A way to split the action, and the kind of rule for each of its decisions."""

    layout: tuple[Decision, ...]
    kinds: tuple[Kind, ...]

    @property
    def kind(self) -> Kind:
        """The kind that the whole rule is reported as."""
        return next((own for own in self.kinds if own != "formula"), "formula")


def fit_rules(form: RuleForm, file: RuleFile, states: Sequence[State]) -> list[str]:
    """The longest rule that has room in a file, and a brief one."""
    layout, order = form.layout, np.random.default_rng(0).permutation(len(states))
    count = _MOST_SAMPLES // max(2, *(own.n_rows for own in layout))
    states = [states[index] for index in order[: max(count, 50)]]
    columns = {
        name: np.array([own.read(state.observation) for state in states])
        for own, name in file.variables.items()
    }
    names = [f"action_{place}" for place in range(len(layout))] if layout[1:] else ["action"]
    most = max(2 * _MOST_TERMS // (len(layout) + 1), _FEW_TERMS)
    fitted = [
        _Fitter(decision, file, states, columns, most).fit(kind)
        for decision, kind in zip(layout, form.kinds, strict=True)
    ]

    def texts(largest: int) -> Iterator[str]:
        for size in range(largest, 0, -1):
            body = []
            for place, (decision, kind) in enumerate(zip(layout, form.kinds, strict=True)):
                body += fitted[place](names[place], size)
                body += file.choosing(decision, names[: place + 1], kind == "score")
            text = file.text(dict(zip(layout, names, strict=True)), body)
            if text.count("\n") <= MOST_LINES:
                yield text

    found = (next(texts(largest), None) for largest in (most, _FEW_TERMS))
    return [*dict.fromkeys(filter(None, found))]


class _Fitter:
    """Fits one decision. Its samples are the states, or each row of each."""

    def __init__(
        self, decision: Decision, file: RuleFile, states: list[State], columns: Features, most: int
    ) -> None:
        self._decision, self._codec, self._states, self._most = decision, file.actions, states, most
        self._targets = decision.read([own.action for own in states])
        own, means, cells = Features(), Features(), Features()
        for each, name in file.variables.items():
            if each.n_rows in (0, decision.n_rows):
                own[name] = columns[name]
            else:
                cells |= {f"{name}[{row}]": columns[name][:, [row]] for row in range(each.n_rows)}
            if each.n_rows:
                means[f"{name}.mean()"] = columns[name].mean(1, keepdims=True)
        self._column = next((name for name in own if own[name].shape[1] > 1), None)
        shape, features = (len(states), decision.n_rows or 1), own | means | cells
        self._features = {name: np.broadcast_to(x, shape).ravel() for name, x in features.items()}

    def fit(self, kind: Kind) -> Lines:
        """The statements that make the decision, or that leave its options' `score`."""
        decision, targets = self._decision, self._targets
        if decision.first_row is not None:
            return self._rows_scores(decision.first_row)
        if kind == "tree":
            return fit_tree(self._features, targets.ravel(), is_choice=bool(decision.n_options))
        if kind == "score":
            return self._options_scores(targets.ravel())
        low, high = decision.bounds
        least = np.where((targets <= low) & (low < high), -np.inf, targets).ravel()
        most = np.where((targets >= high) & (low < high), np.inf, targets).ravel()
        return self._lines(Formula(self._features, least, most, self._most))

    def _lines(self, formula: Formula) -> Lines:
        def lines(name: str, size: int) -> list[str]:
            constant, *rest = formula.summands(size)
            if self._column:
                constant = f"np.full(len({self._column}), {float(constant)})"
            return assignment(name, [constant, *rest])

        return lines

    def _allowed(self) -> np.ndarray:
        """`[states, options]` flags, given the policy's other choices."""
        decision = self._decision
        allowed = np.ones((len(self._states), decision.n_options), bool)
        for flags, (observation, info, action) in zip(allowed, self._states, strict=True):
            if (mask := with_held(mask_in(info), observation)) is not None:
                choices = np.tile(self._codec.encode(action)[0], (len(flags), 1))
                choices[:, decision.entry.start + decision.index] = range(len(flags))
                masks = self._codec.masks.fitting(mask)
                flags &= masks.read(mask, True)[masks.places(choices)].all(1)
        return allowed

    def _options_scores(self, targets: np.ndarray) -> Lines:
        """A one-against-the-rest score for each common option, fitted where it was allowed."""
        options, counts = np.unique(targets.astype(int), return_counts=True)
        formulas, allowed = {}, None if self._decision.is_by_row else self._allowed()
        for option in sorted(options[np.argsort(-counts, kind="stable")[:_MOST_SCORED]]):
            used = slice(None) if allowed is None else allowed[:, option] | (targets == option)
            is_it = targets[used] == option
            low, high = np.where(is_it, 1, -np.inf), np.where(is_it, np.inf, -1)
            features = {name: values[used] for name, values in self._features.items()}
            formulas[option] = Formula(features, low, high, self._most // 2)
        shape, rows = str(self._decision.n_options), ""
        if self._column:
            shape, rows = f"(len({self._column}), {shape})", ":, "

        def lines(_: str, size: int) -> list[str]:
            found = [f"score = np.full({shape}, -1e9)"]
            for option, formula in formulas.items():
                found += assignment(f"score[{rows}{option}]", formula.summands(size // 2))
            return found

        return lines

    def _rows_scores(self, first_row: int) -> Lines:
        """A score by which the chosen row leads every allowed other. Choosing none scores 0."""
        decision, options = self._decision, np.arange(self._decision.n_options)
        is_row = (options >= first_row) & (options < first_row + decision.n_rows)
        firsts = decision.n_rows * np.arange(len(self._states))[:, None]
        samples = np.where(is_row, firsts + options - first_row, -1)
        chosen = np.take_along_axis(samples, self._targets.astype(int), 1)
        is_rival = (samples != chosen) & self._allowed()
        is_rival[0, 0] |= not is_rival.any()  # With no choice to make, any score will do.
        leads = np.broadcast_to(chosen, samples.shape)[is_rival], samples[is_rival]
        margins = np.ones(len(leads[0]))
        score = self._lines(Formula(self._features, margins, np.inf * margins, self._most, leads))
        none = "score = np.append(0, score)" if first_row else "score = np.append(score, 0)"
        return lambda _, size: score("score", size) + ([] if is_row.all() else [none])
