"""Every algorithm with every space, memory and mask, in the host loop."""

import itertools

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot import kit
from surefoot.algorithms.registry import find_algorithm
from surefoot.learning.bound_algorithm import bind
from surefoot.learning.learners.choice import learning_for
from surefoot.settings.resolving import resolve
from tests.support import ONLINE, assert_same_runs, stop_after, train

VECTOR, PICTURE = spaces.Box(-1, 1, (3,)), spaces.Box(0, 255, (6, 5, 3), np.uint8)
CHOICE, CHOICES = spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3])
REAL = spaces.Box(2, 6, (2,))
NESTED = spaces.Dict(picture=PICTURE, rest=spaces.Tuple([VECTOR, spaces.MultiBinary(2)]))
# For each kind of space, an algorithm gets the first pair that it can serve.
SPACES = {
    "flat": [(VECTOR, REAL), (VECTOR, CHOICE), (CHOICE, CHOICE)],
    "pixels": [(PICTURE, CHOICE), (PICTURE, REAL)],
    "nested": [
        (NESTED, spaces.Dict(move=REAL, pick=CHOICES)),
        (NESTED, CHOICES),
        (NESTED, spaces.Tuple([REAL, VECTOR])),
        (spaces.Dict(a=CHOICE, b=spaces.Tuple([CHOICES])), CHOICES),
    ],
}
MEMORIES = ("none", "lstm", "gru")
MASKS = ("none", "info", "observation", "method")
SMALL = {
    "n_steps": 6,
    "batch_size": 8,
    "n_epochs": 2,
    "vf_epochs": 1,
    "cg_max_steps": 3,
    "buffer_size": 37,
    "learning_starts": 8,
    "train_freq": 3,
    "target_update_interval": 10,
    "prioritized": True,
}


def pair_for(name, space):
    fits = (p for p in SPACES[space] if not find_algorithm(name).refusal(kit.Spaces(*p)))
    return next(fits, None)


def settings_for(name, memory):
    cls = find_algorithm(name)
    settings = {key: value for key, value in SMALL.items() if key in cls.model_fields}
    network = {"hidden": [6], "memory": memory, "sequence_length": 4, "burn_in": 2}
    return settings | {"n_envs": 2, "log.every": 0} | (network if cls.has_network else {})


def cells():
    for name, space, memory, mask in itertools.product(ONLINE, SPACES, MEMORIES, MASKS):
        pair = pair_for(name, space)
        has_memory = memory == "none" or find_algorithm(name).has_network
        if pair and has_memory and (mask == "none" or kit.Spaces(*pair).action.options):
            yield name, space, memory, mask


def pairwise_cover(cells):
    """Few cells in which any two choices that can meet do meet; masked or not is one choice."""

    def pairs(cell):
        choices = list(enumerate((*cell[:3], cell[3] == "none")))
        return {*itertools.combinations(choices, 2), ("source", cell[1], cell[3])}

    missing, cover = set().union(*map(pairs, cells)), []
    while missing:
        cover.append(max(cells, key=lambda cell: len(pairs(cell) & missing)))
        missing -= pairs(cover[-1])
    return cover


CELLS = list(cells())
COVER = pairwise_cover(CELLS)


# These are slow to compile, and the probes resume each of them in the compiled loop.
SLOW = ("reinforce", "trpo", "ddpg", "td3", "crossq")


def tier(cell):
    """`make test` trains one cell of the cover for most algorithms, and CI the whole cover."""
    own = [each for each in COVER if each[0] == cell[0]]
    if cell[0] not in SLOW and cell == own[list(ONLINE).index(cell[0]) % len(own)]:
        return ()
    return pytest.mark.end_to_end if cell in own else pytest.mark.exhaustive


def tracing_tier(cell):
    """`make test` traces the cells of the cover that it does not train, and CI every cell."""
    is_quick = any(each[:3] == cell[:3] and tier(each) for each in COVER)
    return () if is_quick else pytest.mark.end_to_end


class Strict(gym.Env):
    """Shows noise, and fails on an action that is outside its space or forbidden by its mask."""

    def __init__(self, observation_space, action_space, mask):
        self.shown, self.action_space, self.source = observation_space, action_space, mask
        self.options = kit.Spaces(observation_space, action_space).action.options
        self.observation_space = self.shown
        if mask == "observation":
            flags = spaces.MultiBinary(sum(self.options))
            self.observation_space = spaces.Dict(seen=self.shown, action_mask=flags)
        if mask == "method":
            self.action_masks = lambda: self.mask

    def look(self):
        self.shown.seed(int(self.np_random.integers(2**31)))
        self.forbidden = [self.np_random.integers(size) for size in self.options]
        allowed = map(np.not_equal, map(np.arange, self.options), self.forbidden)
        self.mask, seen = np.concatenate([[], *allowed]).astype(np.int8), self.shown.sample()
        if self.source == "observation":
            return {"seen": seen, "action_mask": self.mask}, {}
        return seen, {"action_mask": self.mask} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look()

    def step(self, action):
        assert self.action_space.contains(action)
        if self.source != "none":
            picked = action["pick"] if isinstance(action, dict) else action
            assert (np.ravel(picked) + (self.options == (3,)) != self.forbidden).all()
        self.time += 1
        reward = spaces.flatten(self.action_space, action)[0] + self.np_random.normal()
        observation, info = self.look()
        return observation, reward, self.np_random.random() < 0.1, self.time == 7, info


# A mask is data that every row carries, so it does not change what is traced.
@pytest.mark.parametrize(
    ("name", "space", "memory"),
    [pytest.param(*c[:3], marks=tracing_tier(c)) for c in CELLS if c[3] == "none"],
)
def test_every_cell_traces(name, space, memory, strict_ranks):
    settings = resolve(name, None, [settings_for(name, memory)], preset=False).settings
    pair = kit.Spaces(*pair_for(name, space))
    bound = bind(settings.algorithm, pair, settings.network)
    learning = learning_for(bound, 2, False)
    state, report = learning.trace()
    assert jax.tree.leaves(state) == jax.tree.leaves(learning.shapes)
    assert report.shape[0] > 1
    assert bool(bound.memory_shapes) == (memory != "none")


@pytest.mark.parametrize(
    ("name", "space", "memory", "mask"),
    [pytest.param(*cell, marks=tier(cell)) for cell in CELLS],
)
def test_a_cell_trains_resumes_exactly_and_evaluates(
    name, space, memory, mask, tmp_path, monkeypatch
):
    monkeypatch.setattr("surefoot.training.session.session.write_curve", lambda *_: None)

    def make_env():
        return Strict(*pair_for(name, space), mask)

    settings = settings_for(name, memory)
    whole = train(name, make_env, 90, out=tmp_path / "whole", **settings)
    train(name, make_env, 90, out=tmp_path / "broken", on_episode=stop_after(9), **settings)
    assert 0 < sf.resume(tmp_path / "broken", env=make_env, progress=False).resumed_from < 90
    assert_same_runs(tmp_path / "whole", tmp_path / "broken")
    loaded = sf.evaluate(sf.load(tmp_path / "broken"), make_env, episodes=3)
    assert loaded.returns == sf.evaluate(whole.policy, episodes=3).returns
