"""Q-learning on the host in plain Python, where one call into JAX would cost more than a step."""

from typing import Any

import equinox as eqx
import numpy as np

from surefoot.algorithms.q_learning import QLearning
from surefoot.config.seeds import derive_words
from surefoot.envs.tally import Finished
from surefoot.kit import Clock
from surefoot.spaces.joint import joint_action_decoder, joint_mask_reader, joint_state_reader
from surefoot.training.blueprint import Blueprint, Weights
from surefoot.training.history import History
from surefoot.training.host_learner import HostLearner, SegmentLearner
from surefoot.training.loop import Snapshot
from surefoot.training.reports import ReportLayout

_DRAWS_AT_ONCE = 4096
_LAYOUT = ReportLayout(["loss", "mean_q", "states_visited"])
Place = tuple[int, list[int] | None]  # A state's row, and its allowed actions if it has a mask.


def host_learner(blueprint: Blueprint, n_envs: int, seed: int, history: History) -> HostLearner:
    """The quickest host learner for a blueprint."""
    cls = type(blueprint.algorithm)
    is_plain = all(getattr(cls, name) is getattr(QLearning, name) for name in ("act", "update"))
    return (TableLearner if is_plain else SegmentLearner)(blueprint, n_envs, seed, history)


class TableLearner(HostLearner):
    """`QLearning.act` and `QLearning.update` on Python numbers. It is its own recorder."""

    def __init__(self, blueprint: Blueprint, n_envs: int, seed: int, history: History) -> None:
        self.history, self.recorder = history, self
        self._blueprint, self._seed = blueprint, seed
        self._algorithm: Any = blueprint.algorithm
        self._read_state = joint_state_reader(blueprint.spaces.observation)
        self._read_mask = joint_mask_reader(blueprint.spaces)
        self._decode = joint_action_decoder(blueprint.spaces.action)
        self._clock = Clock(0, 0, *history.totals)
        self._places: list[Place] = [(0, None)] * n_envs
        self._next_places = self._places.copy()
        self._choices = [0] * n_envs
        self._steps: dict[int, tuple[Place, float, bool]] = {}
        self._draws: list[list[float]] = []
        self._draws_block = -1
        self._sums = [0, 0, 0.0, 0.0]  # Updates, transitions, squared errors and values.
        self._n_visited = 0

    def start(self, weights: Weights | None) -> None:
        shape = self._blueprint.weight_shapes.policy.table.shape
        table = weights.policy.table if weights else self._algorithm.initial_value
        self._table = np.full(shape, table, np.float32)
        self._visited = bytearray(shape[0])

    def _place(self, observation: Any, mask: Any, is_final: bool = False) -> Place:
        return self._read_state(observation), self._read_mask(observation, mask, is_final)

    def show(self, env: int, observation: Any, mask: Any, first: bool = True) -> None:
        self._places[env] = self._place(observation, mask)

    def begin(self, env: int, observation: Any, mask: Any) -> None:
        self._next_places[env] = self._place(observation, mask)

    def record(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        place = self._next_places[env] = self._place(observation, mask, terminated or truncated)
        self._steps[env] = place, reward, bool(terminated)

    def hold(self, env: int) -> None:
        self._next_places[env] = self._places[env]

    def is_showing(self, env: int, observation: Any) -> bool:
        return self._read_state(observation) == self._places[env][0]

    def abandon(self, env: int) -> None:
        """Each step was learned from as it came, so nothing waits on the episode's end."""

    def act(self) -> list[Any]:
        clock, history = self._clock, self.history
        clock.step, clock.episode = history.step, history.episode
        epsilon = clock.read(self._algorithm.epsilon)
        for env, (state, allowed) in enumerate(self._places):
            block, offset = divmod(clock.step + env, _DRAWS_AT_ONCE)
            if block != self._draws_block:
                generator = np.random.default_rng(derive_words(self._seed, "act", block))
                self._draws = generator.random((_DRAWS_AT_ONCE, 2)).tolist()
                self._draws_block = block
            chance, pick = self._draws[offset]
            options: Any = allowed or range(self._table.shape[1])
            if chance >= epsilon:
                values = self._table[state].tolist()
                best = max([values[option] for option in allowed] if allowed else values)
                options = [option for option in options if values[option] == best]
            self._choices[env] = options[int(pick * len(options))]
        self._steps.clear()
        return self._decode(self._choices)

    def advance(self, n_steps: int, finished: list[Finished]) -> None:
        table, sums, clock = self._table, self._sums, self._clock
        rate = clock.read(self._algorithm.learning_rate)
        for env, ((next_state, allowed), reward, terminated) in self._steps.items():
            state, choice = self._places[env][0], self._choices[env]
            values = table[next_state].tolist()
            best = max([values[option] for option in allowed] if allowed else values)
            q = table.item(state, choice)
            error = self._algorithm.td_error(q, reward, terminated, best)
            table[state, choice] = q + rate * error
            self._n_visited += not self._visited[state]
            self._visited[state] = 1
            sums[2] += error * error
            sums[3] += q
        self._places, self._next_places = self._next_places, self._places
        self._count(n_steps, finished)
        if n_steps:
            sums[0] += 1
            sums[1] += n_steps
            self.history.updates += 1
            if self.history.step >= self.history.next_row_step:
                self.report()

    def report(self) -> None:
        (count, n_steps, errors, values), history = self._sums, self.history
        if count:
            history.updates -= int(count)  # They were counted one by one, and now come again.
            report = [count, errors / n_steps, values / n_steps, self._n_visited]
            self._sums = [0, 0, 0.0, 0.0]
            self.is_sound = False
            history.add_report(
                history.step, report, _LAYOUT, [self._clock.step, self._clock.episode]
            )
            self.is_sound = True

    def weights(self) -> Weights:
        return eqx.tree_at(
            lambda weights: weights.policy.table, self._blueprint.weight_shapes, self._table.copy()
        )

    def snapshot(self) -> Snapshot:
        visited = np.frombuffer(self._visited, np.uint8)
        return Snapshot(
            {"table": self._table, "visited": visited, "places": self._places, "sums": self._sums}
        )

    def restore(self, snapshot: Snapshot) -> None:
        tree = snapshot.tree
        self._table, self._visited = np.array(tree["table"]), bytearray(tree["visited"].tobytes())
        self._places = [(state, allowed) for state, allowed in tree["places"]]
        self._sums, self._n_visited = tree["sums"], sum(self._visited)
