"""A game as an env of one agent: the policy, which takes each of its agents' turns in order.

Agents that move at once choose one after another, unseen, and the game moves when the last has.
"""

from collections import deque
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from surefoot.core.seeds import derive_seed
from surefoot.envs.compatibility.observations import Endings
from surefoot.envs.compatibility.time_limits import CUT_SHORT
from surefoot.envs.episode_statistics import EpisodeStatistics, Finished, read_measures
from surefoot.envs.multi_agent.game import Turn, game_beneath
from surefoot.envs.multi_agent.opponents import AGENT
from surefoot.envs.multi_agent.policy_mapping import PolicyMapping
from surefoot.envs.multi_agent.scoring import score
from surefoot.envs.multi_agent.views import AgentView
from surefoot.envs.spaces.writers import BadValueError
from surefoot.native.function import WeightArrays

_LONGEST_WAIT = 10_000  # Steps in which no learner has a turn, before an episode is cut.
_MOST_IDLE_EPISODES, _MOST_IDLE_STEPS = 1000, 100_000  # In a row, before that is an error.


class LearnerTurn(NamedTuple):
    """A turn of an agent that the policy plays."""

    team: str  # Empty if all the learners share one network.
    number: int  # Among those that its network plays in this episode.
    turn: Turn
    is_first: bool  # The agent has just joined.
    state: np.ndarray | None  # For a central critic.


class AgentTurns(gym.Wrapper):
    """A `Game` as an env of one agent. It pays the learners' mean, and `closed` has each one's."""

    now: LearnerTurn
    """The turn that the coming action answers."""
    closed: list[LearnerTurn]
    """The turns from the last step that each complete a learner's transition."""
    steps_taken: int
    """How many steps the game itself took in the last step."""
    result: Finished
    """The score of the last episode."""

    def __init__(self, env: gym.Env, mapping: PolicyMapping, reductions: Mapping[str, str]) -> None:
        super().__init__(env)
        self._game = game = game_beneath(env)
        self._mapping, self._reductions = mapping, reductions
        teams = mapping.teams or {"": mapping.learners}
        self._views = {
            x: AgentView(game.wrap, *game.spaces[x]) for x in mapping.learners if game.wrap
        }
        self.team_spaces = spaces = {team: self._spaces_of(own[0]) for team, own in teams.items()}
        if mapping.teams:  # An action then comes as a pair, after the number of its team.
            self.observation_space = gym.spaces.Dict({team: spaces[team][0] for team in teams})
            self.action_space = gym.spaces.OneOf([actions for _, actions in spaces.values()])
        else:
            self.observation_space, self.action_space = spaces[""]
        self._places = {
            agent: (team, number)
            for team, own in mapping.teams.items()
            for number, agent in enumerate(own)
        }
        self._first_team = next(iter(teams))
        self._nothing = Endings(spaces[self._first_team][0]).stand_in()
        self._opponents = {
            agent: mapping.opponents.for_agent(agent, *spaces)
            for agent, spaces in game.spaces.items()
            if mapping.opponents and (mapping.takes_turns or agent not in mapping.learners)
        }
        self.opponent_weights: WeightArrays = ()  # For this episode.
        self.is_replaying = False  # Then a reset keeps them.
        self._idle_episodes = self._idle_steps = 0

    def _spaces_of(self, agent: Hashable) -> tuple[gym.Space, gym.Space]:
        seen, actions = self._game.spaces[agent]
        return self._views[agent].observation_space if self._views else seen, actions

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        turns, _ = self.env.reset(seed=seed)
        mapping, seed = self._mapping, self._game.episode_seed
        side = mapping.sides[seed % len(mapping.sides)]
        # Each one's team and number.
        self._learners = {x: self._places.get(x, ("", n)) for n, x in enumerate(side)}
        for number, view in enumerate(self._views.values()):
            view.restart(derive_seed(seed, "view", number))
        if mapping.opponents:
            self._random = np.random.default_rng([seed, 1])  # Not the stream that the env has.
            weights = mapping.opponents.draw_weights(self._random)
            if not self.is_replaying:
                self.opponent_weights = weights
        self._statistics: dict[Hashable, EpisodeStatistics] = {}
        self._playing: dict[Hashable, None] = {}
        # Last turns, held back while the env may still pay.
        self._left: dict[Hashable, LearnerTurn] = {}
        self._actions: dict[Hashable, Any] = {}
        self._queue: deque[LearnerTurn] = deque()
        self._steps = self._counted = 0
        self._is_over, self._is_cut, self._ending = False, False, dict[str, Any]()
        self.closed, self._paid = [], 0.0
        self._take_turns(turns)
        shown = self._play_on()
        self._check_not_idle()
        return shown

    def _check_not_idle(self) -> None:
        """Refuse a game in which no learner ever moves, or training would wait for ever."""
        if not self._is_over:
            self._idle_episodes = self._idle_steps = 0
            return
        self._idle_episodes += 1
        self._idle_steps += self._steps
        if self._idle_episodes >= _MOST_IDLE_EPISODES or self._idle_steps >= _MOST_IDLE_STEPS:
            idle = f"{self._idle_episodes:,} episodes"
            raise BadValueError(f"No learning agent ({self._mapping}) has had a turn in {idle}")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        agent, self.closed = self.now.turn.agent, []
        self._actions[agent] = action = action[1] if self._mapping.teams else action
        if agent in self._views:
            self._views[agent].act(action)
        observation, info = self._play_on()
        self.steps_taken, self._counted = self._steps - self._counted, self._steps
        reward, self._paid = self._paid / len(self._learners), 0.0
        if self._is_over:
            self.result = self.standing()
        return observation, reward, self._is_over and not self._is_cut, self._is_cut, info

    def standing(self) -> Finished:
        """The episode so far."""
        result = score(self._statistics, self._learners, self._mapping, self._steps)
        if CUT_SHORT in self._ending:
            result.info[CUT_SHORT] = 1.0
        return result

    def _play_on(self) -> tuple[Any, dict[str, Any]]:
        """Step the game until a learner must act. Gives what it sees."""
        deadline = self._steps + _LONGEST_WAIT
        while not (self._queue or self._is_over):
            actions, self._actions = self._actions, {}
            turns, _, terminated, truncated, self._ending = self.env.step(actions)
            self._steps += 1
            self._is_over = terminated or truncated or self._steps >= deadline
            if self._is_over:
                turns = self._last_turns(turns)
            self._credit_late_rewards()
            self._take_turns(turns)
        if self._is_over:
            self.closed += self._left.values()
            self._left = {}
        if not self._queue:
            # Even at a reset: the opponents may end an episode before any learner has moved.
            nobodys = Turn(None, self._nothing, 0.0, False, False, {})
            self.now = LearnerTurn(self._first_team, 0, nobodys, True, None)
            return self._nothing, {}
        self.now = self._queue.popleft()
        return self.now.turn.observation, {**self.now.turn.info, AGENT: self.now.turn.agent}

    def _last_turns(self, turns: list[Turn]) -> list[Turn]:
        """The game's final turns, with one for each agent that was waiting. All of them end."""
        turns, told = [turn.copy() for turn in turns], {turn.agent for turn in turns}
        turns += [self._game.cut(agent) for agent in self._playing if agent not in told]
        for turn in turns:
            turn.truncated = not turn.terminated
        self._is_cut = any(turn.truncated for turn in turns)
        return turns

    def _credit_late_rewards(self) -> None:
        """What an agent is paid after it has left is credited to its last move."""
        for agent, reward in self._game.late_rewards.items():
            self._statistics[agent].reward += reward
            if agent in self._learners:
                self._paid += reward
            if agent in self._left:
                self._left[agent].turn.reward += reward

    def _take_turns(self, turns: list[Turn]) -> None:
        """Count each turn's reward, have the opponents choose, and queue the learners."""
        state = None
        for turn in turns:
            agent, is_done = turn.agent, turn.is_done
            is_first, place = agent not in self._playing, self._learners.get(agent)
            if is_done:
                self._playing.pop(agent, None)
            else:
                self._playing[agent] = None
            if (statistics := self._statistics.get(agent)) is None:
                statistics = self._statistics[agent] = EpisodeStatistics(self._reductions)
            statistics.reward += turn.reward
            if place is None:
                if not is_done:
                    self._actions[agent] = self._opponent_action(turn, is_first)
                continue
            self._paid += turn.reward
            turn.terminated |= is_done and turn.observation is None
            if self._mapping.state_size and state is None and not turn.terminated:
                state = self._state()
            if self._views and not (is_first and is_done):
                turn = self._views[agent].show(turn)
            learner_turn = LearnerTurn(*place, turn, is_first, state)
            if agent in self._left:  # It has come back.
                self.closed.append(self._left.pop(agent))
            if not is_first:
                if is_done and not self._is_over:
                    self._left[agent] = learner_turn
                else:
                    self.closed.append(learner_turn)
                statistics.length += 1
                if self._reductions or is_done:
                    statistics.add_measures(read_measures(turn.info, self._reductions, is_done))
            if not is_done:
                self._queue.append(learner_turn)

    def _opponent_action(self, turn: Turn, is_first: bool) -> Any:
        try:
            return self._opponents[turn.agent](turn, is_first, self._random, self.opponent_weights)
        except BadValueError as error:
            raise BadValueError(f"{error}, for the agent {turn.agent!r}") from None

    def _state(self) -> np.ndarray:
        state = self._game.state()
        if state.size != self._mapping.state_size:
            raise BadValueError(
                f"state() gave {state.size} numbers, and at first {self._mapping.state_size}"
            )
        if not np.isfinite(state).all():
            raise BadValueError("state() holds NaN or infinity")
        return state
