"""Improving on a log through learned models of the process.

Logged steps are played again with other actions and the same luck (Buesing et al., 2019). So an
advantage, r + γ V(s') for an action less that for the log's usual one, has little noise. Each model
leaves out other episodes. The policy climbs the advantage less the doubt, which is its spread over
the models, but only to actions that the log might have held. Elsewhere it keeps the usual action.
"""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot.envs.spaces.arrays import Action, Seen
from surefoot.kit.batch import Batch
from surefoot.kit.experience import Dataset
from surefoot.kit.maths.arrays import Scalar, Statistics
from surefoot.kit.maths.distributions import FORBIDDEN, Distribution, forbid
from surefoot.kit.networks.actor_critic import Actor
from surefoot.kit.networks.dynamics import Dynamics, Ensemble
from surefoot.kit.networks.model import Model, Setup
from surefoot.kit.optimiser import soft_update

_LEFT_OUT = 0.25  # The share of the log that each model never sees.
# The doubts that are taken from an advantage. A choice changes wholly, and a real by degrees.
_CAUTION_WITH_CHOICES, _CAUTION_WITH_REALS = 1.5, 0.6
_RAREST = 6.0  # In nats beyond a usual logged action. A rarer one earns no advantage.
# The advantage that outweighs the pull at a `beta` of 1, from the spread of rewards and the doubt.
_OF_REWARDS, _OF_DOUBT = 0.015, 0.75
_PULL_ON_REALS, _PULL_INTO_BOUNDS = 0.25, 2.5
_DISTRUST_OF_ENDINGS = 0.3
_LEVEL_RATE, _STRETCH = 0.3, 2.0
_COST_BEYOND = 25.0  # Steeper than a value is likely to fall at the edge of the log.


class Imagination(eqx.Module):
    """Models of a logged process, and for each the value of a state under the policy.

    Call `including`, take a gradient step on `loss`, and then call `settled`.
    """

    dynamics: Dynamics
    """The models."""
    values: Ensemble
    targets: Ensemble
    level: Array  # What all values share, which is often far more than what sets them apart.

    def __init__(self, setup: Setup, key: Array, members: int) -> None:
        dynamics_key, values_key = jax.random.split(key)
        self.dynamics, size = Dynamics(setup, dynamics_key, members), Dynamics.state_size(setup)
        self.values = self.targets = Ensemble(members, size, 1, values_key, is_normalised=True)
        self.level = jnp.zeros((), jnp.float32)

    def including(self, batch: Batch, gamma: Scalar) -> "Imagination":
        """These models, with scales that take in the first row of each column."""
        dynamics = self.dynamics.including(jax.tree.map(lambda x: x[:1], batch), gamma)
        return eqx.tree_at(lambda own: own.dynamics, self, dynamics)

    def settled(self, tau: Scalar, td_error: Array) -> "Imagination":
        """These models, with targets moved by `tau`. `td_error` is a statistic of `loss`."""
        moved = soft_update(self.targets, self.values, tau), self.level + _LEVEL_RATE * td_error
        return eqx.tree_at(lambda own: (own.targets, own.level), self, moved)

    def loss(
        self, policy: Model, clone: Actor, batch: Batch, key: Array, gamma: Scalar, beta: Scalar
    ) -> tuple[Array, Statistics]:
        """The loss of the models, their values and the policy, on `[T, B]` consecutive steps.

        The models learn from the first row, and B / 2 steps are played again. `clone` gives the
        log's choices, and for each real its median and the log of the mean distance from that.
        """
        firsts = jax.tree.map(lambda x: x[:1], batch)
        model_loss = self.dynamics.loss(firsts, gamma, self._counted(firsts))
        batch = _end_to_end(batch)

        fixed, dynamics = jax.lax.stop_gradient((self, self.dynamics))
        surprise = dynamics.surprise(batch, gamma)
        states = _replayed(dynamics, jax.lax.stop_gradient(policy), batch, surprise)
        seen = dynamics.seen(states, batch.seen)
        (outputs, _), (logged, _) = policy(seen, {}), clone(seen, {})
        actions, weights, log_probs = _candidates(outputs.distribution, logged, key)

        def q(action: Action) -> tuple[Array, Array, Array]:
            following, reward, discount = dynamics.step(states, action, surprise)
            if batch.span is None:
                # No action can put off such an end, whatever chance pattern the models have found.
                is_on_time = batch.extras[Dataset.ENDS_ON_TIME][None] > 0
                discount = jnp.where(is_on_time, batch.discount(gamma)[None], discount)
            return reward + discount * fixed._value(fixed.targets, following), reward, discount

        usual_q, usual_reward, usual_discount = q(_greedy(logged))
        tried_q, _, discounts = jax.vmap(q, out_axes=1)(actions)
        advantages = tried_q - usual_q[:, None]
        advantage, doubt = advantages.mean(0), advantages.std(0)
        is_supported = jax.vmap(_rarity, (None, 0))(logged, actions) < _RAREST
        caution = _CAUTION_WITH_CHOICES if logged.options else _CAUTION_WITH_REALS
        penalty = caution * doubt + jnp.where(is_supported, 0, jnp.maximum(advantage, 0))
        # An episode ends at a sharp edge, which all the models blur alike.
        at_stake = (discounts - usual_discount[:, None]) * usual_q[:, None]
        penalty += _DISTRUST_OF_ENDINGS * jnp.abs(at_stake).mean(0)
        shares = weights / weights.sum(0, keepdims=True)

        returns = usual_q + (shares[None] * (advantages - penalty[None])).sum(1)
        # Where the models differ on the reward, the state is far from the log, and best avoided.
        returns -= usual_reward.std(0, keepdims=True)
        values = fixed._value(self.values, states[None])
        errors = jnp.where(self._counted(batch), returns - values, 0)
        agreed = jax.lax.stop_gradient(values.mean(0))
        value_loss = (errors**2).mean() + batch.mean((outputs.value - agreed) ** 2)

        gains, mean_doubt = advantage - penalty, batch.mean((shares * doubt).sum(0))
        gains -= (shares * gains).sum(0, keepdims=True)
        reward_spread = jnp.sqrt(dynamics.moments.variance[-2])
        temperature = _OF_REWARDS * reward_spread + _OF_DOUBT * mean_doubt + 1e-12
        climb = beta / temperature * (weights * gains * log_probs).mean(0)
        actor_loss = batch.mean(_pull(outputs.distribution, logged, batch) - climb)
        actor_loss += _loss_beyond_the_log(dynamics, policy, clone, batch)
        losses = {"model_loss": model_loss, "value_loss": value_loss, "actor_loss": actor_loss}
        return model_loss + value_loss + actor_loss, losses | {
            "mean_q": batch.mean(returns.mean(0)),
            "td_error": errors.mean(),
            "advantage": batch.mean((shares * advantage).sum(0)),
            "doubt": mean_doubt,
        }

    def _value(self, networks: Ensemble, states: Array) -> Array:
        """Each member's V. It starts at what the mean reward would earn, in units of its errors."""
        moments = self.dynamics.moments
        (reward, discount), variances = moments.mean[-2:], moments.variance[-2:]
        usual = reward / jnp.maximum(1 - discount, 1e-3)
        unit = 3 * jnp.sqrt(variances[0] + usual**2 * variances[1])
        # If passing the edge of the log were free, the policy would hide a backlog there.
        states, beyond = self.dynamics.confined(states)
        ranges = jnp.broadcast_to(jnp.ptp(self.dynamics.bounds, axis=0), beyond.shape)
        learned = networks(states)[..., 0] - _COST_BEYOND * (jnp.abs(beyond) / (ranges + 1e-6)).sum(
            -1
        )
        return usual + self.level + unit * learned

    def _counted(self, batch: Batch) -> Array:
        """`[members, T, B]`: the rows that each member learns from."""
        members = len(self.values.weights[0])
        shifts = jnp.arange(members, dtype=jnp.float32)[:, None, None] / members
        places = batch.extras[Dataset.LOT][None] + shifts
        return (places - jnp.floor(places) >= _LEFT_OUT) & batch.valid[None]


def _end_to_end(batch: Batch) -> Batch:
    """About B / 2 of the steps, as two long columns that each join several of the batch's."""
    rows, columns = batch.valid.shape
    width = min(2, columns)
    joined = max(columns // (2 * width * rows), 1)

    def join(x: Array) -> Array:
        kept = x[:, : width * joined].reshape(rows, joined, width, *x.shape[2:])
        return kept.swapaxes(0, 1).reshape(joined * rows, width, *x.shape[2:])

    return jax.tree.map(join, batch)


def _replayed(dynamics: Dynamics, policy: Model, batch: Batch, surprise: Array) -> Array:
    """`[T, B, S]`: the states that the policy would have reached in place of the logged ones.

    Its drift from the log carries over from one stretch to the next, until an episode starts. So
    a backlog that builds up slowly is met in training, and not first in use.
    """

    def step(drift: Array, row: tuple[Seen, Seen, Array]) -> tuple[Array, Array]:
        seen, next_seen, luck = row
        drift = jnp.where(seen.first[:, None], 0, drift)
        state, _ = dynamics.confined(dynamics.state(seen) + drift)
        outputs, _ = policy.step(dynamics.seen(state, seen), {})
        following, *_ = dynamics.step(state, _greedy(outputs.distribution), luck)
        return following.mean(0) - dynamics.state(next_seen), state

    rows = batch.seen, batch.next_seen, surprise.swapaxes(0, 1)
    return jax.lax.scan(step, jnp.zeros_like(dynamics.state(batch.seen)[0]), rows)[1]


def _loss_beyond_the_log(dynamics: Dynamics, policy: Model, clone: Actor, batch: Batch) -> Array:
    """Past the edge of the log no model is of use, so there the policy learns from the clone."""
    state, n_reals = dynamics.state(batch.seen), batch.seen.observation.reals.shape[-1]
    stretched = jnp.concatenate([_STRETCH * state[..., :n_reals], state[..., n_reals:]], -1)
    clipped, beyond = dynamics.confined(stretched)
    seen = dynamics.seen(clipped + beyond, batch.seen)
    (outputs, _), (logged, _) = policy(seen, {}), clone(seen, {})
    return batch.mean(jnp.where(beyond.any(-1), _pull(outputs.distribution, logged, batch), 0))


def _candidates(
    policy: Distribution, logged: Distribution, key: Array
) -> tuple[Action, Array, Array]:
    """`[K, T, B]` actions to try, their importance weights, and terms with the gradient of log π.

    Half of the choices are drawn evenly, since the policy would seldom try one that is rare in the
    log. The reals lie in pairs on both sides of the policy's, further off where the log's vary.
    """
    pairs, (noise_key, *keys) = 2 if policy.options else 1, jax.random.split(key, 3)
    fixed = jax.lax.stop_gradient(policy)
    even = replace(fixed, logits=forbid(jnp.zeros_like(policy.logits), fixed.logits > FORBIDDEN))
    choices = [
        jax.vmap(_of_choices(source).sample)(jax.random.split(own_key, pairs)).choices
        for source, own_key in zip((fixed, even), keys, strict=True)
    ]
    noise = jax.random.normal(noise_key, (pairs, *policy.mean.shape), jnp.float32)
    noise, spread = jnp.concatenate([noise, -noise]), 0.5 * jnp.exp(logged.log_std)[None]
    reals = jnp.clip(_greedy(fixed).reals[None] + spread * noise, -1, 1)
    actions = Action(jnp.concatenate(choices), reals)
    log_probs, evenly = (jax.vmap(_choices_log_prob, (None, 0))(x, actions) for x in (policy, even))
    weights = 2 * jax.nn.sigmoid(jax.lax.stop_gradient(log_probs) - evenly)
    return actions, weights, log_probs + (noise * policy.mean[None] / spread).sum(-1)


def _rarity(logged: Distribution, action: Action) -> Array:
    """How much less likely the log makes an action than it does its own, in nats."""
    reals = jnp.abs(action.reals - _greedy(logged).reals) / jnp.exp(logged.log_std) - 1
    return reals.sum(-1) - _choices_log_prob(logged, action) - _of_choices(logged).entropy()


def _pull(policy: Distribution, logged: Distribution, batch: Batch) -> Array:
    """`[T, B]`: the cost of leaving the log's usual action. It is high if the log seldom does."""
    usual = replace(_of_choices(logged), logits=2 * logged.logits)
    scale = jnp.exp(batch.mean(logged.log_std))[None, None]
    median = _greedy(logged).reals
    distance = jnp.where(_greedy(policy).reals == median, 0, jnp.abs(policy.mean - median))
    reals = _PULL_ON_REALS * distance / scale
    reals += _PULL_INTO_BOUNDS * jax.nn.relu(jnp.abs(policy.mean) - 1) ** 2
    reals += (policy.log_std - logged.log_std) ** 2
    return reals.sum(-1) + usual.kl(_of_choices(policy))


def _greedy(distribution: Distribution) -> Action:
    action = distribution.mode()
    return Action(action.choices, jnp.clip(action.reals, -1, 1))


def _of_choices(distribution: Distribution) -> Distribution:
    no_reals = distribution.mean[..., :0]
    return replace(distribution, mean=no_reals, log_std=no_reals)


def _choices_log_prob(distribution: Distribution, action: Action) -> Array:
    return _of_choices(distribution).log_prob(Action(action.choices, action.reals[..., :0]))
