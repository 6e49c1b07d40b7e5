"""Each method's steps, against its equations in plain NumPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import surefoot as sf
from surefoot import kit
from surefoot.runs.named_arrays import from_named, to_named

RATE, DECAY = 0.1, 0.5
MODEL = {"bias": np.float32([1, -2]), "weight": np.float32([[1, 2], [-3, 4]])}
GRADIENTS = [jax.tree.map(lambda x, k=k: np.sin(k * x), MODEL) for k in (1, 2, 3)]


def by_hand(method, name):
    weight, mean, square, decay = MODEL[name].astype(float), 0, 0, DECAY * (name == "weight")
    for number, gradients in enumerate(GRADIENTS, 1):
        slope = gradients[name] + decay * weight * (method != "adamw")
        kept = 0.99 if method == "rmsprop" else 0.999
        mean, square = 0.9 * mean + 0.1 * slope, kept * square + (1 - kept) * slope**2
        adams = mean / (1 - 0.9**number) / np.sqrt(square / (1 - kept**number))
        steps = {"sgd": slope, "rmsprop": slope / np.sqrt(square), "adamw": adams + decay * weight}
        weight = weight - RATE * steps.get(method, adams)
    return weight


@pytest.mark.parametrize("method", ["adam", "adamw", "rmsprop", "sgd"])
def test_three_steps_with_decay_on_matrices_only(method):
    optimiser = sf.SAC(optimizer=method, weight_decay=DECAY).optimiser
    model, state = MODEL, optimiser.init(MODEL)
    for gradient in GRADIENTS:
        model, state = jax.jit(optimiser.step)(model, gradient, state, RATE)
        stored = {"optimiser": state}
        state = from_named(stored, to_named(stored), "")["optimiser"]
    for name in MODEL:
        assert_allclose(model[name], by_hand(method, name), rtol=1e-4)


def test_muon_evens_out_a_hidden_layers_singular_values_and_leaves_the_rest_to_adam():
    random = np.random.default_rng(0)
    left, _, right = np.linalg.svd(random.normal(size=(16, 25)), full_matrices=False)
    gradient = {
        "hidden": np.float32(left * np.linspace(1, 20, 16) @ right),
        "head": np.float32(random.normal(size=(16, 2))),
    }
    muon, model = kit.Adam(method="muon"), jax.tree.map(np.zeros_like, gradient)
    moved, _ = jax.jit(muon.step)(model, gradient, muon.init(model), 1.0)
    # Five Newton-Schulz steps bring each singular value to between 0.68 and 1.21.
    singular = left.T @ -moved["hidden"] @ right.T / (0.2 * np.sqrt(25))
    assert_allclose(singular, np.diag(np.diag(singular)), atol=1e-3)
    assert_allclose(np.diag(singular), 0.945, atol=0.27)
    assert_allclose(moved["head"], -np.sign(gradient["head"]), atol=1e-4)


def test_only_adamw_decays_unasked():
    assert sf.PPO(optimizer="adamw").optimiser.weight_decay == 0.01
    assert sf.PPO(optimizer="adamw", weight_decay=0).optimiser.weight_decay == 0
    assert sf.PPO().optimiser == kit.Adam(0.5, epsilon=1e-5)


def test_a_cosine_schedule_in_python_and_in_jax():
    def read(step):
        return kit.Clock(step).read(kit.Schedule(type="cosine", start=5, end=1, over=60))

    for each in (read, jax.jit(read)):
        assert [each(step) for step in (0, 20, 30, 60, 90)] == pytest.approx([5, 4, 3, 1, 1])


@pytest.mark.parametrize("method", ["adam", "adamw", "muon", "rmsprop", "sgd"])
def test_decay_spares_a_matrix_that_no_gradient_reaches(method):
    weights = np.random.default_rng(0).normal(size=(16, 16)).astype(np.float32)
    model = {"frozen": weights, "learned": weights}
    gradient = {"frozen": 0 * weights, "learned": np.diag(np.diag(weights))}
    optimiser = kit.Adam(1.0, method=method, weight_decay=DECAY)
    moved, _ = jax.jit(optimiser.step)(model, gradient, optimiser.init(model), RATE)
    assert (moved["frozen"] == weights).all()
    assert (moved["learned"] != weights).all()


def test_a_soft_update_changes_nothing_in_what_is_equal_already():
    model = {"frozen": np.linspace(1, 2, 99, dtype=np.float32), "indices": np.arange(99)}
    moved = jax.jit(kit.soft_update)(model, model, 0.01)
    for name in model:
        assert (moved[name] == model[name]).all()
