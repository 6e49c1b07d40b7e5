"""Small PettingZoo envs whose right answers are known."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


def seen(*numbers):
    return np.array(numbers, np.float32)


class TwoChoices:
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    render_mode = None
    possible_agents = ["a", "b"]

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Turns(TwoChoices, AECEnv):
    """The bookkeeping of a turn-based env. `move` gives the rewards, and who is next or None."""

    def reset(self, seed=None, options=None):
        self.random, self.moves = np.random.default_rng(seed), 0
        self.agents, self.agent_selection = [*self.possible_agents], "a"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, blank) for blank in (0, 0, False, False)
        )
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return seen(self.moves)

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        self._cumulative_rewards[agent] = 0
        self.moves += 1
        rewards, following = self.move(agent, action)
        self.rewards = {own: rewards.get(own, 0) for own in self.agents}
        self._accumulate_rewards()
        self.agent_selection = following or agent
        if following is None:
            self.terminations = dict.fromkeys(self.agents, True)
        return self._deads_step_first()


class Exchange(Turns):
    """Whatever is played: b's move costs a 2, and a's second move then wins 5 from b."""

    def move(self, agent, action):
        return [({}, "b"), ({"a": -2, "b": 2}, "a"), ({"a": 5, "b": -5}, None)][self.moves - 1]


class Board(Exchange):
    """The same, seen as planes of flags. Its state is the number of moves."""

    state_space = spaces.Box(0, 3, (1,))

    def __init__(self, shape=(5, 6, 2), high=1):
        self.space = spaces.Box(0, high, shape, np.int8)

    def observation_space(self, agent):
        return self.space

    def observe(self, agent):
        return np.int8(np.arange(np.prod(self.space.shape)) < self.moves).reshape(self.space.shape)

    def state(self):
        return seen(self.moves)


class Nim(Turns):
    """Take one stick or two, and win with the last. A multiple of three loses, in perfect play."""

    piles = (4, 5, 7, 8)

    def observation_space(self, agent):
        return spaces.Dict(sticks=spaces.Discrete(9), action_mask=spaces.MultiBinary(2))

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.sticks = int(self.random.choice(self.piles))

    def observe(self, agent):
        return {"sticks": self.sticks, "action_mask": np.int8([self.sticks > 0, self.sticks > 1])}

    def move(self, agent, action):
        assert self.observe(agent)["action_mask"][action]
        self.sticks, other = self.sticks - action - 1, "b" if agent == "a" else "a"
        return ({}, other) if self.sticks else ({agent: 1, other: -1}, None)


def perfect_nim(observation, info):
    return int(observation["sticks"] % 3 == 2)


def one_stick(observation, info):
    return 0


class Recall(Turns):
    """Each agent is shown a bit of its own, and is paid for giving it on its next turn."""

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.bits = dict(zip(self.agents, self.random.integers(2, size=2), strict=True))

    def observe(self, agent):
        return seen(2 * self.bits[agent] - 1 if self.moves < 2 else 0)

    def move(self, agent, action):
        paid = {agent: float(self.moves > 2 and action == self.bits[agent])}
        return paid, {1: "b", 2: "a", 3: "b"}.get(self.moves)


class Shifts(TwoChoices, ParallelEnv):
    """In four steps: a works throughout, b leaves after one, and c joins late and waits once.

    The env goes on paying b, which is credited to its one move.
    """

    possible_agents = ["a", "b", "c"]
    acting = ("ab", "ac", "a", "ac")

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["a", "b"]
        return {agent: seen(0) for agent in self.agents}, {}

    def step(self, actions):
        assert "".join(actions) == self.acting[self.time]
        self.time += 1
        is_over = self.time == 4
        self.agents = [] if is_over else ["a", "c"]
        observations = {agent: seen(self.time) for agent in ("ac" if self.time != 2 else "a")}
        rewards = {"a": 1, "b": 10 if self.time == 1 else 1000, "c": 100 * (self.time > 1)}
        infos = {agent: {"cost": rewards[agent]} for agent in observations}
        return observations, rewards, {"b": True}, dict.fromkeys("ac", is_over), infos


class Drift(TwoChoices, ParallelEnv):
    """Episodes that depend on the seed and on every action. Only `state` shows the bonus."""

    def __init__(self, continuous=False, trouble=None):
        self.continuous, self.trouble, self.total_steps, self.bonus_size = continuous, trouble, 0, 1

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if self.continuous else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.random, self.agents = np.random.default_rng(seed), ["a", "b"]
        self.left, self.places = self.random.integers(3, 9), self.random.normal(size=2)
        return self.observations(), {"a": {}, "b": {}}

    def observations(self):
        self.bonus = self.bonus_size * self.random.choice([-5.0, 5.0])
        return dict(zip("ab", self.places[:, None], strict=True))

    def state(self):
        return seen(self.bonus)

    def step(self, actions):
        self.total_steps += 1
        if self.trouble:
            self.trouble(self)
        self.actions, self.left = actions, self.left - 1
        self.places += np.ravel([actions["a"], actions["b"]]) - 0.5
        rewards = dict(zip("ab", self.bonus - np.abs(self.places) / 10, strict=True))
        self.agents = self.agents if self.left else []
        ended = dict.fromkeys("ab", not self.left)
        return self.observations(), rewards, ended, dict.fromkeys("ab", False), {"a": {}, "b": {}}


class Teams(Drift):
    """Agents whose actions differ."""

    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "a" else 3)


class Wishes(ParallelEnv):
    """One step. Each agent is paid its own wage if it takes its own option, and that has a cost."""

    metadata = {}
    possible_agents = ["cook_0", "waiter_0", "cook_1"]
    wishes = {"cook_0": (0, 1), "cook_1": (0, 1), "waiter_0": (2, 3)}

    def observation_space(self, agent):
        return spaces.Discrete(2) if agent == "waiter_0" else spaces.Box(0, 1, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "waiter_0" else 2)

    def reset(self, seed=None, options=None):
        self.agents = [*self.possible_agents]
        self.sights = {"cook_0": seen(0, 1), "cook_1": seen(0, 1), "waiter_0": 1}
        return self.sights, {"waiter_0": {"action_mask": np.int8([0, 1, 1])}}

    def step(self, actions):
        granted = {agent: actions[agent] == own for agent, (own, _) in self.wishes.items()}
        rewards = {agent: wage * granted[agent] for agent, (_, wage) in self.wishes.items()}
        infos = {agent: {"cost": float(own)} for agent, own in granted.items()}
        self.agents = []
        return self.sights, rewards, dict.fromkeys(rewards, True), {}, infos


class Buildings(Drift):
    """Agents whose actions differ only in their bounds, which the env holds them to."""

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if agent == "a" else spaces.Box(2, 3, (1,))

    def step(self, actions):
        assert all(self.action_space(agent).contains(own) for agent, own in actions.items())
        return super().step(actions)
