"""What each input does: to the reward when it is scrambled, and to the action as it changes."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.errors import one_line
from surefoot.core.statistics import Gap
from surefoot.envs.compatibility.rules import Rule, as_action
from surefoot.envs.spaces.actions.codec import ActionCodec
from surefoot.policy.evaluation.results import Evaluation, gap_between
from surefoot.tools.explaining.decisions import Decision
from surefoot.tools.explaining.inputs import Input
from surefoot.tools.explaining.playing import FIRST_SEED, Simulator, State

logger = logging.getLogger("surefoot")
_SHARE, _MOST_EPISODES, _FEWEST_PLAYED, _MOST_PLAYED = 0.2, 500, 8, 40
_POINTS, _MOST_CURVES, _MOST_UNORDERED = 11, 2, 6
Scramblers = dict[Input, Callable[[Any], Any]]


@dataclass(frozen=True)
class Importance:
    """The reward that is lost when some inputs are scrambled. As a rule there is one."""

    inputs: Sequence[Input]
    drop: Gap

    @property
    def name(self) -> str:
        """What the user calls it."""
        first, *others = self.inputs
        return f"the other {len(self.inputs)} inputs" if others else first.name


def measure_importance(
    simulator: Simulator, actions: ActionCodec, inputs: list[Input]
) -> tuple[list[Importance], list[State]]:
    """Each input's permutation importance, largest first, and the states that the policy visits.

    Of more inputs than there is time for, those that sway the action least are scrambled together.
    """
    room = int(np.clip(simulator.share(_SHARE) // 3, _FEWEST_PLAYED, _MOST_PLAYED))
    episodes = min(simulator.share(_SHARE / (min(len(inputs), room + 1) + 1)), _MOST_EPISODES)
    usual, states = simulator.record(FIRST_SEED, episodes)
    observations = [state.observation for state in states]
    scramblers = {own: own.scrambler(observations, seed) for seed, own in enumerate(inputs)}
    groups = [[own] for own in inputs]
    if len(inputs) > room + 1:
        count = int(np.clip(simulator.steps // 8 // len(inputs), 10, 200))
        some = states[:: max(len(states) // count, 1)][:count]
        ranked = _by_sensitivity(simulator, actions, scramblers, some)
        groups = [*([own] for own in ranked[:room]), ranked[room:]]
    found = []
    for group in groups:
        if played := _scrambled(simulator, episodes, {own: scramblers[own] for own in group}):
            found.append(Importance(group, gap_between(usual, played, "reward")))
    return sorted(found, key=lambda own: -own.drop.mean), states


def _by_sensitivity(
    simulator: Simulator, actions: ActionCodec, scramblers: Scramblers, states: list[State]
) -> list[Input]:
    def answers(change: Callable[[Any], Any]) -> np.ndarray:
        shown = [state._replace(observation=change(state.observation)) for state in states]
        return np.array([np.concatenate(actions.encode(own)) for own in simulator.answers(shown)])

    usual = answers(lambda observation: observation)
    change_of = {own: np.abs(answers(change) - usual).mean() for own, change in scramblers.items()}
    return sorted(change_of, key=lambda own: -change_of[own])


def _scrambled(simulator: Simulator, episodes: int, scramblers: Scramblers) -> Evaluation | None:
    def scramble(observation: Any) -> Any:
        for change in scramblers.values():
            observation = change(observation)
        return observation

    try:
        return simulator.play(FIRST_SEED, episodes, scramble=scramble)
    except Exception as error:  # The same episodes have been played without it.
        name = one_line(next(iter(scramblers)).name)
        logger.warning("'%s' is left out, as play failed once it was scrambled: %s", name, error)
        return None


@dataclass(frozen=True)
class Response:
    """A partial dependence curve: an output's mean over the policy's states, as an input is set."""

    input: str
    output: str
    values: np.ndarray
    policy: np.ndarray
    baseline: np.ndarray | None


def measure_responses(
    simulator: Simulator,
    changed: Input,
    layout: Sequence[Decision],
    states: tuple[list[State], list[State]],
    baseline: Rule | None,
) -> list[Response]:
    """Partial dependence of the outputs that vary most. `states`: a sample, and some in order."""
    sample, in_order = states
    if np.unique(seen := changed.values_in([state.observation for state in sample])).size < 2:
        return []
    values = np.unique(np.quantile(seen, np.linspace(0.01, 0.99, _POINTS), method="nearest"))
    in_use = [changed.rows_in_use(state.observation) for state in in_order]
    # Where rows have decisions of their own, one row changes among the others.
    is_by_row = bool(changed.n_rows) and any(own.n_rows == changed.n_rows for own in layout)
    one_row = np.array([own[step % len(own)] if len(own) else 0 for step, own in enumerate(in_use)])
    scripts = [
        [
            state._replace(observation=changed.replaced(state.observation, rows, value))
            for state, rows in zip(in_order, one_row if is_by_row else in_use, strict=True)
        ]
        for value in values
    ]

    def curves_of(answer: Callable[[list[State]], list[Any]]) -> dict[str, np.ndarray]:
        try:
            answers = [*map(answer, scripts)]
        except Exception as error:  # The user's rule may fail in a state that never occurs.
            logger.warning("A response to '%s' is left out: %s", one_line(changed.name), error)
            return {}
        readings = [dict(_readings(layout, own, changed, one_row)) for own in answers]
        return {output: np.array([own[output] for own in readings]) for output in readings[0]}

    ours, theirs = curves_of(simulator.answers), {}
    if baseline and baseline.function:
        theirs = curves_of(partial(_rules_answers, baseline, simulator.intervention.action_space))
    outputs = sorted(ours, key=lambda output: -np.ptp(ours[output]))[:_MOST_CURVES]
    return [Response(changed.name, own, values, ours[own], theirs.get(own)) for own in outputs]


def _rules_answers(rule: Rule, space: gym.Space, states: list[State]) -> list[Any]:
    rule.begin()
    return [as_action(rule.call(state.observation, state.info), space) for state in states]


def _readings(
    layout: Sequence[Decision], actions: list[Any], changed: Input, rows: np.ndarray
) -> Iterator[tuple[str, float]]:
    """What can be said of some actions in one number. `rows` are those that were changed."""
    rows = rows[: len(actions)]
    for own in layout:
        values, start = own.read(actions), own.of(own.entry.starts)[0] if own.n_options else 0
        is_its_table = bool(own.n_rows) and own.n_rows == changed.n_rows
        if own.first_row is not None:
            if is_its_table:
                is_chosen = values[:, 0] == rows + own.first_row
                yield f"{own.name}: % of steps at which that row is chosen", 100 * is_chosen.mean()
        elif is_its_table:
            yield f"{own.name} of that row", values[np.arange(len(rows)), rows].mean() + start
        elif 2 < own.n_options <= _MOST_UNORDERED:
            for option in range(own.n_options):
                share = 100 * (values == option).mean()
                yield f"% of steps with {own.name} = {option + start}", share
        else:
            yield f"mean {own.name}", values.mean() + start
