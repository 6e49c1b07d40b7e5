"""Proximal Policy Optimization (Schulman et al., 2017).

With r = π(a|s) / π_old(a|s), it climbs E[min(r A, clip(r, 1 - ε, 1 + ε) A)] for several epochs of
minibatches on each rollout. The clip removes the gain from moving the policy far. Where each row
of a table has its own part of the action, each part has its own r: their product would leave the
clip's range long before any one had moved.
"""

from dataclasses import replace

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from surefoot import kit
from surefoot.kit import Batch, Clock, Count, Fraction, Positive, Rate, State, Update, setting

_RATE_FACTOR, _RATE_BOUNDS = 1.5, (1e-5, 1e-2)


class PPO(kit.NeuralAlgorithm):
    """Clipped policy gradient: a robust first choice for most envs."""

    presets = "ppo"
    traced_settings = ("gamma", "learning_rate", "gae_lambda", "clip_range", "ent_coef")
    adam_epsilon = 1e-5
    defaults = {"n_envs": 4}

    n_steps: Count = setting(256, "Steps from each env in one rollout.")
    batch_size: Count = setting(64, "The most steps in one minibatch.")
    n_epochs: Count = setting(10, "Passes over each rollout.")
    learning_rate: Rate = setting(3e-4, "The step size.")
    critic_learning_rate: Rate | None = setting(None, "The critic's step size, if it differs.")
    gae_lambda: Fraction = setting(0.95, "GAE's trade of bias (0) against variance (1).")
    clip_range: Rate = setting(0.2, "PPO's ε: the probability ratio is clipped to 1 ± this.")
    clip_range_vf: Rate | None = setting(None, "The clip range for values. Unset: no clipping.")
    target_kl: Positive | None = setting(None, "End the epochs once the KL passes 1.5 times this.")
    desired_kl: Positive | None = setting(
        None, "The step size follows the KL, to keep it near this. `learning_rate` only starts it."
    )
    ent_coef: Rate = setting(0.0, "The weight of the entropy bonus.")
    vf_coef: kit.NonNegative = setting(0.5, "The weight of the value loss.")
    max_grad_norm: Positive | None = setting(0.5, "The limit on the gradient's norm.")
    normalize_advantage: bool = setting(True, "Standardise advantages in each minibatch.")
    normalize_values: bool = setting(False, "Learn values in units of their recent spread.")
    group_size: Count = setting(1, "Envs that share a seed, so that their luck can be subtracted.")
    recompute_advantage: bool = setting(False, "Estimate advantages afresh for each epoch.")

    def experience(self) -> kit.Rollouts:
        return kit.Rollouts(self.n_steps, group_size=self.group_size)

    def init(self, setup: kit.Setup, key: Array) -> State:
        # A scaled reward is a small part of 1, so a new critic's own bumps must be smaller still.
        policy = kit.ActorCriticModel(
            setup, key, value_gain=0.01, normalize_values=self.normalize_values
        )
        extras = {"rate": jnp.zeros((), jnp.float32)} if self.desired_kl else {}  # 0: none yet.
        return State(policy, self.optimiser.init(policy), extras=extras)

    def act(
        self,
        policy: kit.ActorCriticModel,
        memory: kit.Memory,
        seen: kit.Seen,
        key: Array,
        clock: Clock,
    ) -> kit.Decision:
        outputs, next_memory = policy.step(seen, memory)
        action, noise = self.explore(outputs.distribution, memory, seen, key)
        extras = {"log_prob": outputs.distribution.log_prob(action)}
        # A shared torso gives the value for free; otherwise it is cheaper in one batch.
        if policy.critic and policy.critic.torso is None:
            extras["value"] = outputs.value
        return kit.Decision(action, next_memory | noise, extras)

    def loss(
        self, policy: kit.ActorCriticModel, batch: Batch, clock: Clock
    ) -> tuple[Array, kit.Statistics]:
        outputs, old = batch.unroll(policy), batch.extras
        if "log_probs" in old:
            log_ratio = outputs.distribution.log_probs(batch.action) - old["log_probs"]
        else:
            log_ratio = (outputs.distribution.log_prob(batch.action) - old["log_prob"])[..., None]
        ratio, clip = jnp.exp(log_ratio), clock.read(self.clip_range)
        clipped, advantage = jnp.clip(ratio, 1 - clip, 1 + clip), old["advantage"][..., None]
        policy_loss = -batch.mean(jnp.minimum(ratio * advantage, clipped * advantage).sum(-1))

        value_errors = (outputs.value - old["return"]) ** 2
        if self.clip_range_vf is not None:
            reach = clock.read(self.clip_range_vf)
            held = jnp.clip(outputs.value, old["old_value"] - reach, old["old_value"] + reach)
            value_errors = jnp.maximum(value_errors, (held - old["return"]) ** 2)
        value_loss = batch.mean(value_errors)
        if self.normalize_values and policy.critic:
            value_loss /= policy.critic.spread**2

        entropy = batch.mean(outputs.distribution.entropy())
        loss = policy_loss + self.vf_coef * value_loss - clock.read(self.ent_coef) * entropy
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": batch.mean(ratio - 1 - log_ratio).mean(),  # Unbiased, and never negative.
            "clip_fraction": batch.mean(ratio != clipped).mean(),
        }

    def adapted_rate(self, rate: Array, kl: Array, clock: Clock) -> Array:
        """The next step size, which keeps the KL near `desired_kl` (Rudin et al., 2022)."""
        assert self.desired_kl is not None
        rate = jnp.where(rate > 0, rate, clock.read(self.learning_rate))
        rate = jnp.where(kl > 2 * self.desired_kl, rate / _RATE_FACTOR, rate)
        rate = jnp.where(kl < self.desired_kl / 2, rate * _RATE_FACTOR, rate)
        return jnp.clip(rate, *_RATE_BOUNDS)

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        earlier_steps = state.optimiser.count

        def estimate(state: State, batch: Batch, value: Array | None = None) -> Batch:
            batch = kit.with_advantages(state.policy, batch, self.gamma, self.gae_lambda, value)
            if self.group_size == 1:
                return batch
            noisy = batch.extras["advantage"], batch.valid
            return batch.with_extras(advantage=kit.without_shared_luck(*noisy, self.group_size))

        def step(state: State, minibatch: Batch) -> tuple[State, kit.Statistics]:
            if self.normalize_advantage:
                advantage = kit.standardise(minibatch.extras["advantage"], minibatch.valid)
                minibatch = minibatch.with_extras(advantage=advantage)
            gradient, statistics = minibatch.gradient(
                lambda policy, part: self.loss(policy, part, clock), state.policy
            )
            rate = clock.read(self.learning_rate)
            if self.desired_kl:
                # Before a rollout's first step the KL is 0, which says nothing of the rate.
                is_first = state.optimiser.count == earlier_steps
                kl = jnp.where(is_first, self.desired_kl, statistics["kl"])
                rate = self.adapted_rate(state.extras["rate"], kl, clock)
                state = replace(state, extras=state.extras | {"rate": rate})
                statistics["learning_rate"] = rate
            rates = rate, clock.read(self.critic_learning_rate)
            policy, optimiser = self.optimiser.step(state.policy, gradient, state.optimiser, *rates)
            return replace(state, policy=policy, optimiser=optimiser), statistics

        def strayed(statistics: kit.Statistics) -> Array | bool:
            return self.target_kl is not None and statistics["kl"] > 1.5 * self.target_kl

        batch = estimate(state, batch, batch.extras.get("value"))
        value, returns = batch.extras["value"], batch.extras["return"]
        if state.policy.acts_by_row:
            acted = batch.map(lambda part: part.unroll(state.policy).distribution)
            batch = batch.with_extras(log_probs=acted.log_probs(batch.action))
        if self.normalize_values:
            critic = state.policy.critic.standardised_for(returns, batch.valid)
            state = eqx.tree_at(lambda state: state.policy.critic, state, critic)
        state, statistics = kit.run_epochs(
            step,
            state,
            batch.with_extras(old_value=value),
            key,
            n_epochs=self.n_epochs,
            batch_size=self.batch_size,
            refresh=estimate if self.recompute_advantage else None,
            stop=strayed,
        )
        statistics["mean_value"] = batch.mean(value)
        statistics["explained_variance"] = kit.explained_variance(value, returns, batch.valid)
        return Update(state, statistics)
