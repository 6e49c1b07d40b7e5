import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.compiled import jumanji_envs
from surefoot.envs.making.adapting import as_env
from surefoot.envs.pools.notices import fitted_actions
from surefoot.envs.spaces.actions.settings import ActionSettings
from surefoot.envs.spaces.pair import Spaces
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.kit.networks.tables.finding import action_layout
from surefoot.rollout.compiled.env_batch import JaxEnvBatch
from tests.support import tiny_ppo

jumanji = pytest.importorskip("jumanji")
from jumanji import specs, types, wrappers  # noqa: E402
from jumanji.environments.routing import tsp  # noqa: E402

KEY = jax.random.key(0)
NAMES = sorted(name for name in jumanji.registered_environments() if "Sokoban" not in name)


def traced(name):
    """The spaces of an env whose step has been traced as the compiled loop traces it."""
    env = jumanji_envs.make(name, {})
    actions = fitted_actions(env, ActionSettings(), 0)
    both = Spaces(env.observation_space, env.action_space, actions=actions)
    batch = JaxEnvBatch(env, both, 2, env.max_episode_steps, {})
    words = np.zeros(2, np.uint32)
    before = jax.eval_shape(batch.start, words, 0)
    after, *_ = jax.eval_shape(batch.step, before, both.action.blank(2), words, 1, None)
    assert [(x.shape, x.dtype) for x in jax.tree.leaves(after)] == [
        (x.shape, x.dtype) for x in jax.tree.leaves(before)
    ]
    return both


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", NAMES)
def test_every_env_fits_the_compiled_loop(name):
    traced(name)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("TSP-v1", [20]),
        ("CVRP-v1", [21]),
        ("Knapsack-v1", [50]),
        pytest.param("BinPack-v2", [40, 20], marks=pytest.mark.end_to_end),
    ],
)
def test_the_action_points_into_tables(name, rows):
    layout = action_layout(traced(name), NetworkSettings(rows="auto"))
    assert [own.n_targets for own in layout.choices if own.is_pointer] == rows


class Pair(jumanji.Environment):
    """Two agents, who are paid 1 and 2. The episode ends at once, with their two discounts."""

    observation_spec = specs.Spec(dict, clock=specs.Spec(dict, step=specs.DiscreteArray(2)))
    action_spec = specs.MultiDiscreteArray(jnp.array([3, 3]))

    def __init__(self, discount=(0, 0), mask=((1, 1, 1), (1, 1, 1))):
        self.discount, self.mask = jnp.float32(discount), jnp.array(mask, bool)

    def observe(self, step):
        return {"clock": {"step": step}, "action_mask": self.mask}

    def reset(self, key):
        return jnp.int32(0), types.restart(self.observe(0), shape=2)

    def step(self, state, action):
        shown = self.observe(state + 1)
        return state + 1, types.truncation(jnp.float32([1, 2]), shown, self.discount, {"cost": 4})


def first_step(env):
    env = as_env(env)
    return env.step(env.reset(KEY).state, np.zeros(2, int), KEY)


@pytest.mark.parametrize(("discount", "is_cut"), [((0, 0), False), ((0, 1), True), ((1, 1), True)])
def test_the_discount_tells_termination_from_truncation(discount, is_cut):
    step = first_step(wrappers.VmapAutoResetWrapper(Pair(discount)))
    assert (step.reward, step.terminated, step.truncated) == (3, not is_cut, is_cut)
    assert (step.observation, step.info["cost"]) == ({"clock": {"step": 1}}, 4)


@pytest.mark.parametrize(
    ("mask", "key", "expected"),
    [
        ([[1, 0, 0], [0, 0, 0]], "action_mask", [[1, 0, 0], [1, 1, 1]]),
        (np.diag([1, 1, 0]), "joint_mask", np.diag([1, 1, 0])),
        (np.zeros((3, 3)), "joint_mask", np.ones((3, 3))),
    ],
)
def test_a_mask_is_flat_or_joint_by_its_shape_and_never_empty(mask, key, expected):
    assert as_env(Pair(mask=mask)).action_space == spaces.MultiDiscrete([3, 3])
    info = first_step(Pair(mask=mask)).info
    assert info.keys() == {"cost", key}
    np.testing.assert_array_equal(info[key], expected)


def test_a_city_is_seen_by_a_traveller_who_faces_home():
    places = jnp.array([[0.5, 0.9], [0.5, 0.1], [0.2, 0.5]])
    seen = tsp.types.Observation(places, 1, jnp.array([0, 1, -1]), jnp.array([False, False, True]))
    shown = as_env(tsp.TSP())._as_tables(seen)
    np.testing.assert_allclose(shown["cities"], [[0] * 4, [0] * 4, [0.4, 0.3, 0.5, 0.5]], 1e-5)
    assert shown["way_home"] == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("env", "kwargs", "words"),
    [
        ("jumanji/TSP", {}, "TSP-v1"),
        ("jumanji/TSP-v1", {"num_cities": 5}, "num_cities.*generator"),
        ("jumanji/Sokoban-v0", {}, "downloads"),
        (lambda: wrappers.Wrapper(wrappers.AutoResetWrapper(Pair())), {}, "Remove AutoReset"),
    ],
)
def test_what_cannot_train_says_why(env, kwargs, words):
    with pytest.raises(sf.InputError, match=words):
        tiny_ppo(env, env_kwargs=kwargs)


@pytest.mark.end_to_end
def test_a_tour_is_learned_compiled_and_its_policy_serves_more_cities(tmp_path):
    def tours(n_cities):
        return tsp.TSP(tsp.generator.UniformGenerator(n_cities))

    quiet = {"progress": False, "eval.every": 0}
    run = sf.train("ppo", tours(8), 20_000, rows=True, out=tmp_path, **quiet)
    assert '"loop": "compiled"' in (tmp_path / "meta.json").read_text()
    assert {episode.length for episode in run.episodes} == {8}  # A second visit would end it.
    # Two random cities are 0.52 apart.
    assert sf.evaluate(run.policy, tours(12), episodes=20).mean > -0.7 * 12 * 0.52
