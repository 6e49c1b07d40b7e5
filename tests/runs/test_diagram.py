"""The picture of a run's networks tells the truth about them."""

from xml.etree import ElementTree

import equinox as eqx
import jax
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from surefoot import kit
from surefoot.learning.bound_algorithm import bind
from surefoot.runs.diagram import network_svg
from surefoot.settings.resolving import resolve

VECTOR, PICTURE = Box(-1, 1, (4,)), Box(0, 255, (84, 84, 4), "uint8")


def model_shapes(algorithm, observation_space, action_space, network):
    settings = resolve(algorithm, None, [{"network": network}], preset=False).settings
    spaces = kit.Spaces(observation_space, action_space)
    return bind(settings.algorithm, spaces, settings.network).weight_shapes.policy


def texts(model):
    return [node.text for node in ElementTree.fromstring(network_svg(model)).findall("{*}text")]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            ("ppo", VECTOR, Discrete(2), {"hidden": [64, 64]}),
            {"9,155 parameters in all", "4,610 parameters", "4,160 parameters", "Critic"},
        ),
        (
            ("dqn", PICTURE, Discrete(6), {"cnn": "nature", "hidden": [512]}),
            {"Convolution 8×8, stride 4, relu", "shape 20 × 20 × 32", "1,687,206 parameters"},
        ),
        (
            ("a2c", Dict(eye=PICTURE, pose=VECTOR), VECTOR, {"memory": "lstm"}),
            {"Flattened and joined", "LSTM", "The actor's features", "Policy: Gaussian"},
        ),
        (("sac", VECTOR, Box(-1, 1, (2,)), {}), {"Critic 2", "Joined with the action", "shape 6"}),
        (("q-learning", Discrete(16), Discrete(4), {}), {"Table of 16 states × 4 actions"}),
    ],
    ids=["dense", "convolutional", "shared-recurrent", "critics", "table"],
)
def test_shows_layers_shapes_and_counts(arguments, expected):
    assert expected <= set(texts(model_shapes(*arguments)))


def test_lists_the_arrays_of_a_users_own_model():
    class Own(kit.Model):
        parts: dict

        def __call__(self, seen, memory):
            raise NotImplementedError

    model = eqx.filter_eval_shape(Own, {"<a>": eqx.nn.Linear(3, 5, key=jax.random.key(0))})
    assert {"parts['<a>'].weight", "shape 5 × 3", "20 parameters in all"} <= set(texts(model))
