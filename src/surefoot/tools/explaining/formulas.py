"""Fitting short formulas and small trees, and writing them as Python.

A formula is a sum of terms, found by forward selection. Each sample's target is an interval, and
the loss is the squared distance to it. That covers an amount (a point), one that was clipped (a
half-line), a yes or no (beyond ±1), and the lead of a chosen row over another (above 1).
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import combinations, combinations_with_replacement, permutations

import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

Features = dict[str, np.ndarray]
"""Python expressions, with their values in each sample. Those that matter most come first."""
Lines = Callable[[str, int], list[str]]
"""From a variable's name and a size, to the statements that compute it."""

WIDTH = 96
_MOST_FEATURES, _MOST_BENT, _MOST_PAIRED = 400, 12, 6
_KNOTS_TRIED, _KNOTS_KEPT = 11, 4
_PRECISION = 0.004  # Rounding a number moves the result by at most this share of its spread.
_RIDGE = 1e-5
_WORTH_A_TERM = 0.002  # The share of the loss that one must remove.


def number(value: float, tolerance: float = 0) -> str:
    """A number as text, with no more digits than `tolerance` needs."""
    if tolerance:
        value = round(float(value), math.ceil(-math.log10(2 * tolerance)))
    return f"{value + 0.0:.12g}"


def _usable(features: Features) -> Features:
    kept = [item for item in features.items() if 0 < np.ptp(item[1]) < np.inf]
    return dict(kept[:_MOST_FEATURES])


def _with_pairs(features: Features) -> Features:
    """The features that vary, then the differences, ratios and products of the main ones."""
    features = _usable(features)
    main, pairs = [*features.items()][:_MOST_PAIRED], {}
    for (a, x), (b, y) in combinations(main, 2):
        if 0.2 < np.abs(x).mean() / np.abs(y).mean() < 5:  # They may share a unit.
            pairs[f"({a} - {b})"] = x - y
    for (a, x), (b, y) in permutations(main, 2):
        if y.min() >= 0:
            least = float(f"{np.quantile(y[y > 0], 0.01):.1g}")
            pairs[f"{a} / np.maximum({b}, {number(least)})"] = x / np.maximum(y, least)
    for (a, x), (b, y) in combinations_with_replacement(main, 2):
        pairs[f"{a} * {b}"] = x * y
    return features | _usable(pairs)


def _terms(features: Features, n_inputs: int) -> Iterator[tuple[str, float | None, float]]:
    """Each feature, alone and bent at a knot, and how hard that is to read."""
    for place, (name, values) in enumerate(features.items()):
        cost = 1.0 if place < n_inputs else 1.5
        yield name, None, np.inf if " - " in name else cost  # Unbent, it is just two inputs.
        if place < _MOST_BENT or (place >= n_inputs and " * " not in name):
            levels = np.linspace(
                0, 1, 2 + (_KNOTS_TRIED if place < n_inputs else _KNOTS_TRIED // 2)
            )
            low, *inner, high = np.quantile(values, levels, method="nearest")
            knots = {float(number(knot, values.std() / 50)) for knot in inner}
            yield from ((name, knot, cost + 0.2) for knot in sorted(knots) if low < knot < high)


class Formula:
    """The formulas of each size, up to `most` terms, that best lie between `low` and `high`."""

    def __init__(
        self,
        inputs: Features,
        low: np.ndarray,
        high: np.ndarray,
        most: int,
        leads: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        """With `leads`, the targets are for the differences between two lists of samples.

        There, -1 stands for a sample whose value is always 0.
        """
        self._features, self._count = _with_pairs(inputs), len(next(iter(inputs.values())))
        self._terms = [*_terms(self._features, len(_usable(inputs)))]
        self._spread = float(np.where(np.isfinite(low), low, high).std()) or 1.0
        columns = np.array([*map(self._values, range(len(self._terms))), np.ones(self._count)])
        self._centres, self._scales = columns.mean(1), columns.std(1)
        self._centres[-1], self._scales[-1] = 0, 1
        columns = ((columns - self._centres[:, None]) / self._scales[:, None]).astype(np.float32)
        if leads:
            columns = np.pad(columns, ((0, 0), (0, 1)))
            columns = columns[:, leads[0]] - columns[:, leads[1]]
        self._path = [*self._select(columns, low, high, most)]

    def _values(self, term: int) -> np.ndarray:
        name, knot, _ = self._terms[term]
        values = self._features[name]
        return values if knot is None else np.maximum(values - knot, 0)

    def _select(
        self, columns: np.ndarray, low: np.ndarray, high: np.ndarray, most: int
    ) -> Iterator[tuple[list[int], np.ndarray]]:
        """The chosen terms and their weights, after each step. The first is the constant."""
        squares, costs = columns**2, np.array([*(cost for *_, cost in self._terms), np.inf])
        straight = {name: term for term, (name, knot, _) in enumerate(self._terms) if knot is None}
        names = np.array([*(name for name, *_ in self._terms), ""])
        chosen, weights = [-1], np.zeros(0)
        while True:
            design = columns[chosen].astype(float)
            weights = _solve(design, np.pad(weights, (0, len(chosen) - len(weights))), low, high)
            yield chosen, weights
            misses = _misses(weights @ design, low, high).astype(np.float32)
            active = ((misses != 0) | (low == high)).astype(np.float32)
            # What is new in each column, on the samples that still count.
            cross = columns @ (columns[chosen] * active).T
            known = np.linalg.solve(_gram(design, active), cross.T)
            lengths = squares @ active
            new = lengths - (cross * known.T).sum(1)
            pull = columns @ misses
            pull -= pull[chosen] @ known
            gains = pull**2 / (np.maximum(new, 1e-4 * lengths) + _RIDGE * len(low))
            gains[chosen] = 0
            best = int((gains / costs).argmax())
            enough = _WORTH_A_TERM * (misses @ misses) + len(low) * (_PRECISION * self._spread) ** 2
            if len(chosen) > most or gains[best] / costs[best] <= enough:
                return
            # A feature comes in straight, and but for a difference is bent in a later step.
            is_bent = names[best] in names[chosen] or " - " in names[best]
            added = [straight[names[best]], best] if is_bent else [straight[names[best]]]
            chosen = [*dict.fromkeys(chosen + added)]
            if (names[chosen] == names[best]).sum() > _KNOTS_KEPT:
                costs[names == names[best]] = np.inf

    def summands(self, size: int) -> list[str]:
        """The summands of the longest formula of at most `size` terms. The constant is first."""
        chosen, weights = [own for own in self._path if len(own[0]) <= size + 1][-1]
        slopes = weights / self._scales[chosen]
        parts: dict[str, dict[float | None, float]] = defaultdict(dict)
        exact = np.full(self._count, weights[0] - slopes @ self._centres[chosen])
        for term, slope in zip(chosen[1:], slopes[1:], strict=True):
            name, knot, _ = self._terms[term]
            parts[name][knot] = slope
            exact += slope * self._values(term)
        written = [self._written(name, own) for name, own in parts.items()]
        written = [(text, values) for text, values in written if values.any()]
        # The constant makes up for the others' rounding.
        constant = float(np.mean(exact - sum(values for _, values in written)))
        return [number(constant, _PRECISION * self._spread), *(text for text, _ in written)]

    def _written(self, name: str, slopes: dict[float | None, float]) -> tuple[str, np.ndarray]:
        """One feature's terms as an expression, and that one's values."""
        values, tolerance = self._features[name], _PRECISION * self._spread
        if not (knots := sorted(knot for knot in slopes if knot is not None)):
            slope = number(slopes[None], tolerance / values.std())
            return f"{slope} * {name}", float(slope) * values
        low, high = (float(number(end, values.std() / 50)) for end in (values.min(), values.max()))
        x = np.unique([low, *knots, high])
        y = slopes[None] * (x - x[0]) + sum(slopes[k] * np.maximum(x - k, 0) for k in knots)
        heights = [number(height, tolerance) for height in y]
        points = f"[{', '.join(map(number, x))}], [{', '.join(heights)}]"
        text = f"np.interp({name[1:-1] if name[0] == '(' else name}, {points})"
        return text, np.interp(values, x, np.array(heights, float))


def assignment(name: str, summands: list[str]) -> list[str]:
    """Statements that add these up, on as few lines as they fit."""
    lines = [f"{name} = {summands[0]}"]
    for text in summands[1:]:
        sign, rest = ("-", text[1:]) if text.startswith("-") else ("+", text)
        if len(lines[-1]) + len(rest) + 3 > WIDTH:
            lines.append(f"{name} {sign}= {rest}")
        else:
            lines[-1] += f" {sign} {rest}"
    return lines


def _misses(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.clip(values, low, high) - values


def _gram(design: np.ndarray, active: np.ndarray) -> np.ndarray:
    ridge = np.full(len(design), _RIDGE * len(active))
    ridge[0] *= 1e-6  # The constant is free.
    return (design * active) @ design.T + np.diag(ridge)


def _solve(
    design: np.ndarray, weights: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The weights of least loss, by Newton's method from these."""

    def loss(own: np.ndarray) -> float:
        return np.mean(_misses(own @ design, low, high) ** 2) + _RIDGE * own[1:] @ own[1:]

    for _ in range(10):
        values = weights @ design
        targets = np.clip(values, low, high)
        active = (targets != values) | (low == high)
        step = np.linalg.solve(_gram(design, active), design @ (targets * active)) - weights
        before = loss(weights)
        weights = min((weights + share * step for share in (1, 0.5, 0.1, 0)), key=loss)
        if loss(weights) >= 0.999 * before:
            break
    return weights


def fit_tree(inputs: Features, targets: np.ndarray, is_choice: bool) -> Lines:
    """A tree, written with a line for each leaf. Its size is their number."""
    features = _with_pairs(inputs) or {"0": 0 * targets}
    names = [name for name in features if " * " not in name]
    samples = np.transpose([features[name] for name in names])
    spread = targets.std() / 100
    learner = DecisionTreeClassifier if is_choice else DecisionTreeRegressor

    def lines(name: str, size: int) -> list[str]:
        fitted = learner(max_leaf_nodes=max(size, 2), random_state=0).fit(samples, targets)
        tree, leaves = fitted.tree_, []

        def walk(node: int, above: dict[int, str], below: dict[int, str]) -> None:
            if (split := tree.feature[node]) >= 0:
                values, cut = samples[:, split], tree.threshold[node]
                is_whole = not (values % 1).any()
                limit = number(math.floor(cut)) if is_whole else number(cut, values.std() / 200)
                walk(tree.children_left[node], above, below | {split: limit})
                walk(tree.children_right[node], above | {split: limit}, below)
                return
            tests = [_between(names[k], above.get(k), below.get(k)) for k in sorted(above | below)]
            outcome = tree.value[node, 0]
            value = fitted.classes_[outcome.argmax()] if is_choice else outcome[0]
            leaves.append((" and ".join(tests), number(value, 0 if is_choice else spread)))

        walk(0, {}, {})
        values = [value for _, value in leaves]
        usual = max(values, key=values.count)
        others = (f"if {test}: {name} = {value}" for test, value in leaves if value != usual)
        return [f"{name} = {usual}", *others]

    return lines


def _between(name: str, low: str | None, high: str | None) -> str:
    if low is None:
        return f"{name} <= {high}"
    return f"{name} > {low}" if high is None else f"{low} < {name} <= {high}"
