"""Model-Based Policy Optimization (Janner et al., 2019), written with `kit` alone.

surefoot train examples/mbpo.py:MBPO Pendulum-v1 --steps 2000

An ensemble of models is fitted to replay. From real states, the policy plays a few steps in them,
with a member drawn for each step. SAC learns mostly from those imagined steps, so it can take
several updates for each real one.

Two things differ from the paper. Steps are imagined afresh for each update, and kept in no buffer.
And the models predict only means: for chance, each step takes a model's error on another real one.
"""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot import kit

FOR_THE_MODELS = kit.Adam(max_grad_norm=1.0, method="adamw", weight_decay=0.03)


class Steps(eqx.Module):
    """Real or imagined transitions, `[T, B, ...]`."""

    seen: kit.Seen
    reals: Array
    reward: Array
    discount: Array
    next_seen: kit.Seen
    valid: Array


class MBPO(kit.OffPolicyAlgorithm, kit.NeuralAlgorithm):
    """SAC on short rollouts in a learned model, for bounded Box actions."""

    default_hidden = (64, 64)
    defaults = kit.OffPolicyAlgorithm.defaults | {
        "layer_norm": True,
        "learning_rate": {"type": "linear", "start": 2e-3, "end": 2e-4},
        "model_learning_rate": {"type": "linear", "start": 3e-3, "end": 3e-4},
    }

    gamma: kit.Fraction = 0.93
    normalize_observations: bool = True
    scale_rewards: bool = True
    learning_starts: kit.CountOrZero = 250
    gradient_steps: kit.Count = 4
    batch_size: kit.Count = 64
    tau: kit.Fraction = kit.setting(0.02, "How far the targets move toward the critics.")
    entropy_each: kit.Real = kit.setting(-2.0, "The entropy to aim for, for each of the reals.")
    model_learning_rate: kit.Rate = kit.setting(2e-3, "The models' step size.")
    n_models: kit.Count = kit.setting(3, "Members of the ensemble.")
    horizon: kit.Count = kit.setting(3, "Imagined steps from each real state.")
    real_share: kit.Fraction = kit.setting(0.25, "The share of the real steps that SAC also sees.")

    @classmethod
    def refusal(cls, spaces):
        return kit.refuse_unless_bounded(spaces)

    def init(self, setup, key):
        policy_key, models_key = jax.random.split(key)
        policy = kit.ContinuousModel(setup, policy_key, n_critics=2, stochastic=True)
        models, log_alpha = kit.Dynamics(setup, models_key, self.n_models), jnp.log(0.002)
        optimisers = self.optimiser.init((policy, log_alpha)), FOR_THE_MODELS.init(models)
        extras = {"models": models, "log_alpha": jnp.float32(log_alpha)}
        return kit.State(policy, optimisers, policy.critics, extras)

    def act(self, policy, memory, seen, key, clock):
        outputs, next_memory = policy.step(seen, memory)
        drawn, noise = self.explore(outputs.distribution, memory, seen, key)
        uniform = self.random_reals(noise, key, drawn.reals.shape)
        reals = jnp.where(clock.step < self.learning_starts, uniform, jnp.tanh(drawn.reals))
        return kit.Decision(kit.Action(drawn.choices, reals), next_memory | noise)

    def fit_models(self, models, moments, batch, key, rate):
        """One gradient step, in which each member sees its own part of the batch."""
        models = models.including(batch, self.gamma)
        counted = jax.random.bernoulli(key, 0.8, (self.n_models, *batch.valid.shape))
        loss, gradient = eqx.filter_value_and_grad(kit.Dynamics.loss)(
            models, batch, self.gamma, counted
        )
        return *FOR_THE_MODELS.step(models, gradient, moments, rate), loss

    def imagine(self, actor, models, batch, key):
        """`horizon` steps from each state of a `[1, B]` batch, as one row of them all."""
        errors = models.surprise(batch, self.gamma)
        state, alive, rows = models.state(batch.seen), batch.valid, []
        for step, own_key in enumerate(jax.random.split(key, self.horizon), 1):
            action_key, member_key, ending_key = jax.random.split(own_key, 3)
            seen = models.seen(state, batch.seen)
            distribution, _ = actor(seen, {})
            reals, _ = kit.squashed_sample(distribution, action_key)
            action = for_the_env(replace(batch.action, reals=reals), seen)
            outcomes = models.step(state, action, jnp.roll(errors, step, axis=2))
            members = jax.random.randint(member_key, alive.shape, 0, self.n_models)
            drawn = jax.nn.one_hot(members, self.n_models, axis=0)
            state, reward, discount = (jnp.einsum("mtb,mtb...->tb...", drawn, x) for x in outcomes)
            state, _ = models.confined(state)
            discount = jnp.clip(discount, 0, self.gamma)
            rows.append(Steps(seen, reals, reward, discount, models.seen(state, seen), alive))
            alive &= jax.random.bernoulli(ending_key, discount / self.gamma)
        return side_by_side(*rows)

    def sac_loss(self, learned, target, steps, key):
        """The losses of the critics, the actor and the temperature, which share no gradient."""
        (policy, log_alpha), (fixed, fixed_log_alpha) = learned, jax.lax.stop_gradient(learned)
        alpha, (next_key, actor_key) = jnp.exp(fixed_log_alpha), jax.random.split(key)

        def mean(values):
            return values.mean(where=steps.valid)

        following, _ = fixed.actor(steps.next_seen, {})
        next_reals, next_log_prob = kit.squashed_sample(following, next_key)
        next_q = target.agreed_score(target(steps.next_seen, {})[0], next_reals)
        wanted = steps.reward + steps.discount * (next_q - alpha * next_log_prob)
        q = policy.critics.score(policy.critics(steps.seen, {})[0], steps.reals)
        critic_loss = mean(((q - wanted[None]) ** 2).mean(0))

        reals, log_prob = kit.squashed_sample(policy.actor(steps.seen, {})[0], actor_key)
        value = fixed.critics.agreed_score(fixed.critics(steps.seen, {})[0], reals)
        actor_loss, entropy = mean(alpha * log_prob - value), -mean(log_prob)
        surplus = jax.lax.stop_gradient(entropy) - self.entropy_each * reals.shape[-1]
        statistics = {"critic_loss": critic_loss, "actor_loss": actor_loss, "entropy": entropy}
        return critic_loss + actor_loss + log_alpha * surplus, statistics

    def update(self, state, batch, key, clock):
        model_key, imagining_key, sac_key = jax.random.split(key, 3)
        sac_moments, model_moments = state.optimiser
        happened = replace(batch, action=for_the_env(batch.action, batch.seen))
        rate = clock.read(self.model_learning_rate)
        models, model_moments, model_loss = self.fit_models(
            state.extras["models"], model_moments, happened, model_key, rate
        )

        outcome = batch.reward, batch.discount(self.gamma), batch.next_seen, batch.valid
        n_real = round(self.real_share * self.batch_size)
        real = jax.tree.map(
            lambda x: x[:, :n_real], Steps(batch.seen, batch.action.reals, *outcome)
        )
        steps = side_by_side(
            real, self.imagine(state.policy.actor, models, happened, imagining_key)
        )
        learned = state.policy, state.extras["log_alpha"]
        gradient, statistics = jax.grad(self.sac_loss, has_aux=True)(
            learned, state.target, steps, sac_key
        )
        rate = clock.read(self.learning_rate)
        (policy, log_alpha), sac_moments = self.optimiser.step(learned, gradient, sac_moments, rate)
        target = kit.soft_update(state.target, policy.critics, self.tau)
        extras = state.extras | {"models": models, "log_alpha": log_alpha}
        state = kit.State(policy, (sac_moments, model_moments), target, extras)
        return kit.Update(state, statistics | {"model_loss": model_loss})


def for_the_env(action, seen):
    """What the models learn the effect of. With `improve`, a policy's action is a correction."""
    action = kit.corrected(action, seen)
    return replace(action, reals=jnp.clip(action.reals, -1, 1))


def side_by_side(*steps):
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *steps)
