"""Making any online algorithm's networks a clone of the data, with values that fit it."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot import kit
from surefoot.algorithms.offline import Offline, log_likelihood
from surefoot.kit import Batch, Clock, State, Update
from surefoot.kit.maths.arrays import OptionalArray
from surefoot.kit.maths.distributions import FORBIDDEN, forbid
from surefoot.kit.networks.action_values import ActionValueModel
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights, bind
from surefoot.learning.datasets.transitions import Transitions
from surefoot.learning.guidance.anchor import MARGIN, distance
from surefoot.learning.guidance.choice import with_step_time
from surefoot.learning.shaping import Guidance
from surefoot.rollout.dataset import DatasetLoop
from surefoot.rollout.history import History
from surefoot.rollout.loop import StopAt
from surefoot.settings.schema import RunSettings

_N_STEPS, _TAU = 5, 0.1
_SMOOTHING = 0.02  # The share of choices that stay random, so that learning can go on.
_TEMPERATURE = MARGIN / 4  # The gap in value at which a choice is e times as likely.
_WEIGHT_BESIDE_VALUES = 0.1


class Cloning(Offline):
    """An offline algorithm that fits the networks of another, `of`, to the data."""

    traced_settings = ("gamma",)

    of: kit.Algorithm
    learning_rate: kit.Rate = kit.Schedule(type="cosine", start=2e-3, end=0)

    def experience(self) -> kit.Dataset:
        return kit.Dataset(batch_size=self.batch_size, n_steps=_N_STEPS)

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy = self.of.init(setup, key).policy
        return State(policy, self.optimiser.init(policy), target=policy)

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        _, following = batch.unroll_with_next(state.target)
        returns = None
        if following.value is not None:
            rewards = batch.reward, batch.discount(self.gamma), batch.ended
            returns = kit.n_step_returns(*rewards, following.value, _N_STEPS)
        loss: Callable[..., tuple[Array, kit.Model]] = _loss
        if isinstance(state.policy, kit.ContinuousModel):
            loss = _actor_and_critics_loss
        (total, policy), gradient = eqx.filter_value_and_grad(loss, has_aux=True)(
            state.policy, batch, returns, key
        )
        rate = clock.read(self.learning_rate)
        policy, optimiser = self.optimiser.step(policy, gradient, state.optimiser, rate)
        return Update(
            State(policy, optimiser, kit.soft_update(state.target, policy, _TAU)), {"loss": total}
        )


def _loss(
    policy: kit.Model, batch: Batch, returns: OptionalArray, _: Array
) -> tuple[Array, kit.Model]:
    """The spread of real actions is left as it was set, since the data may have none."""
    outputs, action = batch.unroll(policy), batch.action
    distribution, value, weight = outputs.distribution, outputs.value, 1.0
    if outputs.q_values is not None:
        actions = cast(ActionValueModel, policy).actions
        number, mask = actions.number(action.choices), actions.mask(batch.seen.mask)
        value, weight = kit.of_action(outputs.q_values, number), _WEIGHT_BESIDE_VALUES
        logits = forbid(jnp.where(mask, outputs.q_values, 0) / _TEMPERATURE, mask)
        distribution = kit.Distribution.categorical(logits)
        action = kit.Action(number[..., None], action.reals)
    distribution = replace(distribution, log_std=jnp.zeros_like(distribution.log_std) - 1)
    is_allowed = distribution.logits > FORBIDDEN
    uniform = replace(distribution, logits=forbid(jnp.zeros_like(distribution.logits), is_allowed))
    losses = weight * (_SMOOTHING * uniform.kl(distribution) - log_likelihood(distribution, action))
    return batch.mean(losses if value is None else losses + (value - returns) ** 2), policy


def _actor_and_critics_loss(
    policy: kit.ContinuousModel, batch: Batch, returns: Array, key: Array
) -> tuple[Array, kit.Model]:
    """Other actions are valued lower by the anchor's margin, so that the actor stays put."""
    logged = replace(batch.action, reals=jnp.clip(batch.action.reals, -1, 1))  # As tanh can give.
    noise = 0.5 * jax.random.normal(key, logged.reals.shape, logged.reals.dtype)
    other = replace(logged, reals=jnp.clip(logged.reals + noise, -1, 1))
    states = batch.unroll(policy.critics)
    *outputs, critics = policy.critics.outputs_together(
        (states, states), (logged.reals, other.reals), (batch.valid, batch.valid)
    )
    q, other_q = map(critics.expected, outputs)
    gap = q - other_q - MARGIN * distance(logged, other)[None]
    errors = (q - returns[None]) ** 2 + gap**2 / _WEIGHT_BESIDE_VALUES
    missed = (jnp.tanh(batch.unroll(policy.actor).mean) - 0.99 * logged.reals) ** 2
    loss = batch.mean(errors.mean(0) + missed.sum(-1))
    return loss, eqx.tree_at(lambda p: p.critics, policy, critics)


def clone(
    settings: RunSettings, bound: BoundAlgorithm, data: Transitions, first: Weights | None
) -> Weights:
    """Weights for `bound` to start from, fitted from `first` or else from new ones."""
    own = settings.algorithm
    shared = {name: getattr(own, name) for name in kit.Algorithm.model_fields}
    cloning = Cloning(of=bound.algorithm, **shared)
    steps = settings.data.cloning_steps
    history = History(settings.changed(algorithm=cloning, steps=steps or 1))
    guidance = with_step_time(Guidance(), settings)
    fitted = bind(cloning, bound.spaces, bound.setup.network, settings.engine, guidance)
    loop = DatasetLoop(fitted.on(bound.devices), settings.seed, history)
    loop.start(first, data)
    while history.step < steps:
        loop.advance(StopAt(settled_step=steps))
    return loop.weights()
