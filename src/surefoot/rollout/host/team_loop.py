"""The loop for a game in which each team learns a policy of its own, from the same episodes."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from surefoot.core.seeds import derive_seed
from surefoot.envs.episode_statistics import Finished
from surefoot.envs.multi_agent.game import game_beneath
from surefoot.envs.pools.multi_agent_list import MultiAgentList
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.datasets.transitions import Transitions
from surefoot.learning.teams import BoundTeams, join_teams, team_weights
from surefoot.rollout.history import History
from surefoot.rollout.host.loop import HostLoop, SegmentLoop, TrainingRecorder
from surefoot.runs.checkpoints import Snapshot


class TeamLoop(HostLoop):
    """Steps the envs for a `SegmentLoop` of each team, which learns whenever its rollout ends."""

    def __init__(
        self, bounds: BoundTeams, pool: MultiAgentList, seed: int, history: History
    ) -> None:
        self._games, self._bare_spaces = pool, game_beneath(pool.first).spaces
        self.teams = {
            name: _OneTeam(name, bound, pool, seed, history) for name, bound in bounds.items()
        }
        super().__init__(next(iter(bounds.values())), pool, seed, history)

    def _build(self) -> None:
        self.recorder = _Recorders([team.recorder for team in self.teams.values()])

    def bare_spaces(self, team: str) -> tuple[gym.Space, gym.Space]:
        """A team's spaces beneath any wrappers."""
        return self._bare_spaces[self._games.mapping.teams[team][0]]

    def follow_totals(self) -> None:
        for team in self.teams.values():
            team.follow_totals()

    @property
    def active(self) -> list[bool] | None:
        return next(iter(self.teams.values())).active

    def start(self, weights: Weights | None, data: Transitions | None = None) -> None:
        self._start_envs()
        for name, team in self.teams.items():
            team.start(weights and team_weights(weights, name))

    def act(self) -> list[Any]:
        actions = {name: team.act() for name, team in self.teams.items()}
        return [actions[game.now.team][env] for env, game in enumerate(self._games.turns)]

    def finish_step(self, n_steps: int, finished: list[Finished]) -> None:
        self._history.step += n_steps
        self._log(finished)
        self.is_sound = False
        for team in self.teams.values():
            team.finish_step(0, finished)
        self._history.close_row_if_due()
        self.is_sound, self.settled = True, any(team.settled for team in self.teams.values())

    def weights(self) -> Weights:
        return join_teams({name: team.weights() for name, team in self.teams.items()})

    def snapshot(self) -> Snapshot:
        snapshot = Snapshot({"teams": {}, **self._envs_snapshot()})
        for name, team in self.teams.items():
            own = team.snapshot()
            snapshot.tree["teams"][name] = own.tree | {"has_masks": team.recorder.was_given_masks}
            snapshot.blocks |= {f"{name}.{key}": block for key, block in own.blocks.items()}
        return snapshot

    def restore(self, snapshot: Snapshot) -> str | None:
        for name, team in self.teams.items():
            tree, prefix = snapshot.tree["teams"][name], f"{name}."
            keys = (key for key in snapshot.blocks if key.startswith(prefix))
            blocks = {key.removeprefix(prefix): snapshot.blocks[key] for key in keys}
            team.restore(Snapshot(tree, blocks))
            team.recorder.was_given_masks = tree["has_masks"]
        self.settled = any(team.settled for team in self.teams.values())
        return self._restore_envs(snapshot)


class _OneTeam(SegmentLoop):
    """A team's collecting and learning. It leaves the envs and their episodes to the `TeamLoop`."""

    def __init__(
        self, name: str, bound: BoundAlgorithm, pool: MultiAgentList, seed: int, history: History
    ) -> None:
        self._team = name
        super().__init__(bound, pool, derive_seed(seed, "team", name), history)

    def _start_envs(self) -> None:
        pass

    def _envs_snapshot(self) -> dict[str, Any]:
        return {}

    def _restore_envs(self, snapshot: Snapshot) -> None:
        pass

    def _log(self, finished: list[Finished]) -> list[int]:
        return [episode.env for episode in finished]


class _Recorders:
    """Tells every team's recorder all that happens. Each keeps the turns of its own agents."""

    was_given_masks = False  # Each team knows that of itself.

    def __init__(self, recorders: Sequence[TrainingRecorder]) -> None:
        self._recorders = recorders

    def show(self, env: int, observation: Any, mask: Any, first: bool = True) -> None:
        for recorder in self._recorders:
            recorder.show(env, observation, mask)

    def begin(self, env: int, observation: Any, mask: Any) -> None:
        for recorder in self._recorders:
            recorder.begin(env, observation, mask)

    def record(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        for recorder in self._recorders:
            recorder.record(env, observation, mask, reward, terminated, truncated)

    def hold(self, env: int) -> None:
        pass

    def is_showing(self, env: int, observation: Any) -> bool:
        return all(recorder.is_showing(env, observation) for recorder in self._recorders)

    def abandon(self, env: int) -> None:
        for recorder in self._recorders:
            recorder.abandon(env)
