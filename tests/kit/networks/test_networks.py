import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import surefoot as sf
from surefoot import kit
from surefoot.kit.networks.layers.feedforward import convolve, convolve_by_product, initial_weights
from surefoot.kit.networks.layers.motion import motion_matrix
from surefoot.kit.networks.layers.recurrent import Recurrent
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.learning.bound_algorithm import bind
from surefoot.learning.replay.frames import with_images

IMAGE = spaces.Box(0, 255, (4, 84, 84), np.uint8)
VECTOR = spaces.Box(-1, 1, (3,))


def model_shapes(observation, action=VECTOR, algorithm=None, **network):
    pair, network = kit.Spaces(observation, action), NetworkSettings.parse(network)
    return bind(algorithm or sf.PPO(), pair, network).weight_shapes.policy


@pytest.mark.parametrize("filters", [1, 2, 13])
@pytest.mark.parametrize(("kernel", "stride"), [(8, 4), (3, 1), (3, 2), (2, 3)])
def test_the_matrix_product_is_a_convolution(kernel, stride, filters):
    random = np.random.default_rng(0)
    images = random.normal(size=(2, 19, 14, 3))
    weight = random.normal(size=(kernel, kernel, 3, filters))
    by_product = jax.jit(convolve_by_product, static_argnums=2)(images, weight, stride)
    assert_allclose(by_product, convolve(*map(jnp.array, (images, weight)), stride), atol=1e-4)


def test_frame_differences_magnify_change_and_keep_the_newest_frame():
    assert ([200, 0, 100] @ motion_matrix(3, colours=1)).tolist() == [-800, 400, 25]
    assert ([200] @ motion_matrix(1, colours=1)).tolist() == [50]
    assert ([1, 20, 3, 20] @ motion_matrix(4, colours=2)).tolist() == [8, 0, 0.75, 5]


@pytest.mark.parametrize("first", [[], [{"type": "max_pool", "kernel": 2}]])
def test_frame_differences_compare_each_colour_with_itself(first):
    layers = [*first, {"type": "conv", "size": 5, "kernel": 3, "padding": "same"}]
    frames = np.random.default_rng(0).integers(0, 256, (1, 1, 2, 3, 8, 8)).astype(np.float32)
    by_hand = np.concatenate([4 * np.diff(frames, axis=2), frames[:, :, 1:] / 4], axis=2)
    pair = kit.Spaces(spaces.Box(0, 255, (2, 8, 8, 3), np.uint8), spaces.Discrete(2))

    def features(planes, **network):
        network = NetworkSettings.parse({"layers": layers, **network})
        seen = with_images(pair.blank_seen(1, 1), [planes.reshape(1, 1, 6, 8, 8)])
        return jax.jit(kit.Torso(pair, network, "actor", jax.random.key(0)).__call__)(seen, {})[0]

    assert_allclose(features(frames, frame_differences=True), features(by_hand), atol=1e-4)


def test_initial_weights_are_orthogonal():
    weight = np.asarray(initial_weights(jax.random.key(0), 3, 7, 2.0))
    assert_allclose(weight @ weight.T, 4 * np.eye(3), atol=1e-5)
    keys = jnp.stack([jax.random.key(0), jax.random.key(1)])
    traced = jax.vmap(lambda key: initial_weights(key, 3, 7, 2.0))(keys)
    assert (traced[0] == weight).all() and (traced[1] != weight).all()


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_memory_is_carried_and_cleared_at_an_episodes_start(kind):
    layer = Recurrent(kind, 2, 4, jax.random.key(0), 1.0, "memory", "float32")
    first = jnp.array([[True], [False], [True]])
    outputs, _ = layer(jnp.ones((3, 1, 2)), first, jnp.ones((1, layer.memory_size)))
    assert (outputs[0] == outputs[2]).all()
    assert (outputs[0] != outputs[1]).all()


def test_images_get_a_shared_nature_cnn():
    model = model_shapes(IMAGE, spaces.Discrete(4))
    assert model.critic.torso is None
    assert sum(leaf.size for leaf in jax.tree.leaves(model.actor.torso)) == 1_684_128


def test_blackjack_is_45_wide_or_704_rows():
    cards = spaces.Tuple([spaces.Discrete(32), spaces.Discrete(11), spaces.Discrete(2)])
    assert model_shapes(cards).actor.torso.encoder.size == 45
    assert model_shapes(cards, spaces.Discrete(2), sf.QLearning()).table.shape == (704, 2)


def test_a_critic_may_have_its_own_network():
    model = model_shapes(VECTOR, hidden=[5], critic={"hidden": [9, 7]}, log_std="state")
    assert (model.actor.torso.size, model.critic.torso.size) == (5, 7)
    assert model.actor.head.output.weight.shape == (5, 6)


@pytest.mark.parametrize("log_std", ["free", "state"])
def test_the_spread_starts_where_it_is_set(log_std):
    pair, network = kit.Spaces(VECTOR, VECTOR), NetworkSettings(log_std=log_std, log_std_init=-1.5)
    model = kit.ActorCriticModel(kit.Setup(pair, network), jax.random.key(0))
    assert_allclose(model.step(pair.blank_seen(1), {})[0].distribution.log_std, -1.5)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (
            [{"type": "max_pool", "kernel": 12}, {"type": "conv", "size": 4, "kernel": 8}],
            r"Layer 1 .*\(7, 7, 4\).*\(8, 8\)",
        ),
        (
            [{"type": "dense", "size": 6}, {"type": "conv", "size": 4, "kernel": 3}],
            r"Layer 1 .*\(6,\).*needs an image",
        ),
    ],
)
def test_a_layer_that_does_not_fit_is_named_with_its_shapes(layers, message):
    with pytest.raises(sf.InputError, match=message):
        model_shapes(IMAGE, layers=layers)


def test_a_table_too_large_is_refused_with_its_size():
    with pytest.raises(sf.InputError, match=r"1,000,000,000,000 states.*12,000.0 GB"):
        model_shapes(spaces.MultiDiscrete([1000] * 4), spaces.Discrete(2), sf.QLearning())
