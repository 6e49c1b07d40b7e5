"""Reading, estimating and fitting values."""

import jax
import jax.numpy as jnp
from jax import Array

from surefoot.kit.batch import Batch
from surefoot.kit.epochs import run_epochs
from surefoot.kit.maths.arrays import Scalar, Statistics
from surefoot.kit.maths.moments import masked_mean
from surefoot.kit.maths.returns import generalised_advantages
from surefoot.kit.networks.actor_critic import Critic
from surefoot.kit.networks.model import Model
from surefoot.kit.optimiser import Adam, AdamState

_ADAM = Adam()
_Fit = tuple[Critic, AdamState]


def of_action(values: Array, number: Array) -> Array:
    """From `[T, B, actions, ...]` values, the `[T, B, ...]` of the actions numbered `[T, B]`."""
    chosen = jax.nn.one_hot(number, values.shape[number.ndim], dtype=bool)
    chosen = chosen.reshape(chosen.shape + (1,) * (values.ndim - chosen.ndim))
    return jnp.where(chosen, values, 0).sum(number.ndim)


def next_values(policy: Model, batch: Batch, value: Array) -> Array:
    """`[T, B]` values of the state that each row of a rollout led to, given its own `value`.

    That is the value of the row after, except at the last row and where an episode was cut.
    """
    is_open = (batch.truncated & batch.valid).any(1).at[-1].set(True)
    open_rows = jnp.argsort(~is_open, stable=True)  # On JAX 0.12, `nonzero` has no native form.

    def evaluate(number: Array, values: Array) -> Array:
        index = open_rows[number]
        row = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, index, 1), batch)
        _, after = row.unroll_with_next(policy)
        return values.at[index].set(after.value[0])

    return jax.lax.fori_loop(0, is_open.sum(), evaluate, jnp.roll(value, -1, axis=0))


def with_advantages(
    policy: Model, batch: Batch, gamma: Scalar, gae_lambda: Scalar, value: Array | None = None
) -> Batch:
    """The batch with the `[T, B]` extras `value`, `advantage` (by GAE) and `return`, their sum.

    Pass each row's `value` under this policy if it is known, to save computing it.
    """
    if value is None:
        value = batch.map(lambda part: part.unroll(policy).value)
    next_value = next_values(policy, batch, value)
    advantage = generalised_advantages(
        batch.reward, batch.discount(gamma), batch.ended, value, next_value, gae_lambda
    )
    return batch.with_extras(value=value, advantage=advantage, **{"return": value + advantage})


def without_shared_luck(advantage: Array, valid: Array, group_size: int) -> Array:
    """`[T, B]` advantages, each less what the others in its group of columns predict of it.

    Envs that share a seed meet the same demand or prices, which are most of an advantage's noise.
    The others' mean is a control variate, so it adds no bias. Its weight is fitted, and is near 0
    where their luck has drifted apart.
    """
    n_steps, n_envs = valid.shape

    def of_others(values: Array) -> Array:
        padded = jnp.pad(values, [(0, 0), (0, -n_envs % group_size)])
        groups = padded.reshape(n_steps, -1, group_size)
        return (groups.sum(-1, keepdims=True) - groups).reshape(n_steps, -1)[:, :n_envs]

    centred = jnp.where(valid, advantage - masked_mean(advantage, valid), 0)
    n_others = of_others(valid.astype(advantage.dtype))
    luck = jnp.where(valid, of_others(centred) / jnp.maximum(n_others, 1), 0)
    weight = (centred * luck).sum() / ((luck**2).sum() + 1e-30)
    return advantage - jnp.clip(weight, 0, 1) * luck


def fit_critic(
    critic: Critic,
    optimiser_state: AdamState,
    batch: Batch,
    key: Array,
    *,
    rate: Scalar,
    n_epochs: int,
    batch_size: int,
    optimiser: Adam = _ADAM,
) -> tuple[Critic, AdamState, Array]:
    """Regress a critic on `batch.extras["return"]`, for some epochs of minibatches.

    Gives the new critic, the optimiser's new state, and the mean squared error.
    """

    def loss(critic: Critic, batch: Batch) -> tuple[Array, Statistics]:
        error = batch.mean((batch.unroll(critic) - batch.extras["return"]) ** 2)
        return error, {"error": error}

    def step(carry: _Fit, minibatch: Batch) -> tuple[_Fit, Statistics]:
        critic, optimiser_state = carry
        gradient, statistics = minibatch.gradient(loss, critic)
        return optimiser.step(critic, gradient, optimiser_state, rate), statistics

    (critic, optimiser_state), statistics = run_epochs(
        step, (critic, optimiser_state), batch, key, n_epochs=n_epochs, batch_size=batch_size
    )
    return critic, optimiser_state, statistics["error"]
