"""Q-learning on the host in plain Python, where one call into JAX would cost more than a step."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import equinox as eqx
import numpy as np

from surefoot.algorithms.q_learning import QLearning
from surefoot.core.seeds import derive_words
from surefoot.envs.episode_statistics import Finished
from surefoot.envs.spaces.joint import joint_action_decoder, joint_mask_reader, joint_state_reader
from surefoot.kit import Clock, QTable
from surefoot.kit.maths.keys import key_data
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.datasets.transitions import Transitions
from surefoot.learning.learners.reports import ReportLayout
from surefoot.rollout.host.loop import HostLoop, SegmentLoop
from surefoot.runs.checkpoints import Snapshot

_DRAWS_AT_ONCE = 4096
_LAYOUT = ReportLayout(["loss", "mean_q", "states_visited"])
StateRow = tuple[int, list[int] | None]  # A state's row, and its allowed actions if it has a mask.


@dataclass(slots=True)
class _Sums:
    """What has been learned since the last row of statistics."""

    updates: int = 0
    transitions: int = 0
    squared_errors: float = 0.0
    values: float = 0.0


def quickest_host_loop(bound: BoundAlgorithm) -> type[HostLoop]:
    """`TableLoop` if the algorithm acts and updates as `QLearning`, on steps of equal length."""
    cls, names = type(bound.algorithm), ("act", "update", "experience")
    is_plain = all(getattr(cls, name) is getattr(QLearning, name) for name in names)
    is_table = type(bound.weight_shapes.policy) is QTable
    return TableLoop if is_plain and is_table and not bound.guidance.has_step_time else SegmentLoop


class TableLoop(HostLoop):
    """`QLearning.act` and `QLearning.update` on Python numbers. It is its own recorder."""

    def _build(self) -> None:
        bound, n_envs, self.recorder = self._bound, self._n_envs, self
        self.was_given_masks = bound.spaces.observation.holds_mask
        assert isinstance(bound.algorithm, QLearning)
        self._algorithm = bound.algorithm
        self._read_state = joint_state_reader(bound.spaces.observation)
        self._read_mask = joint_mask_reader(bound.spaces)
        self._decode = joint_action_decoder(bound.spaces.action)
        self._states: list[StateRow] = [(0, None)] * n_envs
        self._next_states = self._states.copy()
        self._choices = [0] * n_envs
        # Each env's next state, reward and discount, in this step.
        self._outcomes: dict[int, tuple[StateRow, float, float]] = {}
        self._draws: list[list[float]] = []
        self._draws_block = -1
        self._sums = _Sums()
        self._n_visited = 0

    def start(self, weights: Weights | None, data: Transitions | None = None) -> None:
        self._start_envs()
        first, _ = self._bound.init(key_data(self._seed, "init"))
        self._table = np.array((weights or first).policy.table, np.float32)
        self._visited = bytearray(len(self._table))

    def follow_totals(self) -> None:
        self._clock = Clock(0, 0, *self._history.spans)

    def _state_row(self, observation: Any, mask: Any, is_final: bool = False) -> StateRow:
        if mask is None and not self.was_given_masks:
            return self._read_state(observation), None
        self.was_given_masks = True
        return self._read_state(observation), self._read_mask(observation, mask, is_final)

    def show(self, env: int, observation: Any, mask: Any, first: bool = True) -> None:
        self._states[env] = self._state_row(observation, mask)

    def begin(self, env: int, observation: Any, mask: Any) -> None:
        self._next_states[env] = self._state_row(observation, mask)

    def record(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        state = self._next_states[env] = self._state_row(observation, mask, terminated or truncated)
        self._outcomes[env] = state, reward, 0.0 if terminated else self._algorithm.gamma

    def hold(self, env: int) -> None:
        self._next_states[env] = self._states[env]

    def is_showing(self, env: int, observation: Any) -> bool:
        state, _ = self._states[env]
        return self._read_state(observation) == state

    def abandon(self, env: int) -> None:
        """Each step was learned from as it came, so nothing waits on the episode's end."""

    def act(self) -> list[Any]:
        clock, history = self._clock, self._history
        clock.step, clock.episode = history.step, history.episode
        epsilon = self._algorithm.chance_to_explore(clock)
        for env, (state, allowed) in enumerate(self._states):
            block, offset = divmod(clock.step + env, _DRAWS_AT_ONCE)
            if block != self._draws_block:
                generator = np.random.default_rng(derive_words(self._seed, "act", block))
                self._draws = generator.random((_DRAWS_AT_ONCE, 2)).tolist()
                self._draws_block = block
            chance, pick = self._draws[offset]
            options: Sequence[int] = allowed or range(self._table.shape[1])
            if chance >= epsilon:
                values = self._table[state].tolist()
                best = max([values[option] for option in allowed] if allowed else values)
                options = [option for option in options if values[option] == best]
            self._choices[env] = options[int(pick * len(options))]
        self._outcomes.clear()
        return self._decode(self._choices)

    def finish_step(self, n_steps: int, finished: list[Finished]) -> None:
        table, sums, clock = self._table, self._sums, self._clock
        rate = self._algorithm.step_size(clock)
        for env, ((next_state, allowed), reward, discount) in self._outcomes.items():
            (state, _), choice = self._states[env], self._choices[env]
            values = table[next_state].tolist()
            best = max([values[option] for option in allowed] if allowed else values)
            q = table.item(state, choice)
            error = self._algorithm.td_error(q, reward, discount, best)
            table[state, choice] = q + rate * error
            self._n_visited += not self._visited[state]
            self._visited[state] = 1
            sums.squared_errors += error * error
            sums.values += q
        self._states, self._next_states = self._next_states, self._states
        self._history.step += n_steps
        if finished:
            self._log(finished)
        if n_steps:
            sums.updates += 1
            sums.transitions += n_steps
            self._history.updates += 1
            if self._history.step >= self._history.next_row_step:
                self.flush()

    def flush(self) -> None:
        sums, history, clock = self._sums, self._history, self._clock
        if not sums.updates:
            return
        history.updates -= int(sums.updates)  # They were counted one by one, and now come again.
        loss, mean_q = sums.squared_errors / sums.transitions, sums.values / sums.transitions
        report = [sums.updates, loss, mean_q, self._n_visited]
        self._sums, self.is_sound = _Sums(), False
        history.add_report(history.step, report, _LAYOUT, [clock.step, clock.episode])
        self.is_sound = True

    def weights(self) -> Weights:
        return eqx.tree_at(
            lambda weights: weights.policy.table, self._bound.weight_shapes, self._table.copy()
        )

    def snapshot(self) -> Snapshot:
        tree = {
            "table": self._table,
            "visited": np.frombuffer(self._visited, np.uint8),
            "places": self._states,
            "sums": astuple(self._sums),
        }
        return Snapshot(tree | self._envs_snapshot())

    def restore(self, snapshot: Snapshot) -> str | None:
        tree = snapshot.tree
        self._table, self._visited = np.array(tree["table"]), bytearray(tree["visited"].tobytes())
        self._states = [(state, allowed) for state, allowed in tree["places"]]
        self._sums, self._n_visited = _Sums(*tree["sums"]), sum(self._visited)
        return self._restore_envs(snapshot)
