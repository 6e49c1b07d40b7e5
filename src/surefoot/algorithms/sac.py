"""Soft Actor-Critic with a tuned temperature (Haarnoja et al., 2018).

It maximises reward plus α times entropy. Two critics regress on r + γ (min Q_target(s', a') -
α log π(a'|s')), the actor climbs min Q(s, a) - α log π(a|s), and α holds the entropy at a target.
"""

from dataclasses import replace
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot import kit
from surefoot.kit import Batch, Clock, Fraction, Rate, State, Update, setting


class SAC(kit.OffPolicyAlgorithm):
    """A stochastic actor rewarded for entropy: sample-efficient on bounded Box actions."""

    presets = "sac"
    default_hidden = (256, 256)

    learning_rate: Rate = 3e-4
    critic_learning_rate: Rate | None = setting(None, "The critic's step size, if it differs.")
    tau: Fraction = setting(0.005, "How far the targets move toward the critics at each update.")
    ent_coef: Literal["auto"] | kit.NonNegative = setting("auto", "The temperature α, or `auto`.")
    initial_temperature: kit.Positive = setting(1.0, "Where a tuned temperature starts.")
    target_entropy: kit.Real | None = setting(None, "What `auto` aims for. Unset: -action size.")

    @property
    def optimiser(self) -> kit.Adam:
        return kit.Adam()

    @classmethod
    def refusal(cls, spaces: kit.Spaces) -> str | None:
        return kit.refuse_unless_bounded(spaces)

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy = kit.ContinuousModel(setup, key, n_critics=2, stochastic=True)
        log_alpha = jnp.log(jnp.float32(self.initial_temperature))
        parts = {"actor": policy.actor, "critics": policy.critics, "log_alpha": log_alpha}
        optimisers = {name: self.optimiser.init(part) for name, part in parts.items()}
        return State(policy, optimisers, target=policy.critics, extras={"log_alpha": log_alpha})

    def sync_targets(self, state: State) -> State:
        return replace(state, target=state.policy.critics)

    def act(
        self, policy: Any, memory: kit.Memory, seen: kit.Seen, key: Array, clock: Clock
    ) -> kit.Decision:
        outputs, memory = policy.step(seen, memory)
        mean, log_std = outputs.distribution.mean, outputs.distribution.log_std
        drawn = kit.Distribution.gaussian(mean, log_std + jnp.log(clock.exploration)).sample(key)
        uniform = jax.random.uniform(key, mean.shape, jnp.float32, -1, 1)
        reals = jnp.where(clock.step < self.learning_starts, uniform, jnp.tanh(drawn.reals))
        return kit.Decision(kit.Action(drawn.choices, reals), memory)

    def targets(self, state: State, batch: Batch, alpha: Any, key: Array) -> Array:
        """What each row's Q(s, a) should be."""
        _, next_policy = batch.unroll_with_next(state.policy.actor)
        _, next_states = batch.unroll_with_next(state.target)
        action, log_prob = kit.squashed_sample(next_policy, key)
        next_q = state.target.score(next_states, action).min(0)
        next_value, discount = next_q - alpha * log_prob, batch.discount(self.gamma)
        return kit.n_step_returns(batch.reward, discount, batch.ended, next_value, self.n_steps)

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        rate, critic_rate = clock.read(self.learning_rate), clock.read(self.critic_learning_rate)
        adam, optimisers = self.optimiser, dict(state.optimiser)
        target_key, actor_key = jax.random.split(key)
        log_alpha = state.extras["log_alpha"]
        alpha = jnp.exp(log_alpha) if self.ent_coef == "auto" else self.ent_coef
        targets = self.targets(state, batch, alpha, target_key)

        def critic_loss(critics: Any) -> tuple[Array, Array]:
            q = critics.score(batch.unroll(critics), batch.action.reals)
            return batch.mean(((q - targets[None]) ** 2).mean(0)), batch.mean(q.mean(0))

        critics, actor = state.policy.critics, state.policy.actor
        (q_loss, mean_q), gradient = jax.value_and_grad(critic_loss, has_aux=True)(critics)
        critics, optimisers["critics"] = adam.step(
            critics, gradient, optimisers["critics"], rate if critic_rate is None else critic_rate
        )

        def actor_loss(actor: Any) -> tuple[Array, Array]:
            action, log_prob = kit.squashed_sample(batch.unroll(actor), actor_key)
            q = critics.score(batch.unroll(critics), action).min(0)
            return batch.mean(alpha * log_prob - q), -batch.mean(log_prob)

        (policy_loss, entropy), gradient = jax.value_and_grad(actor_loss, has_aux=True)(actor)
        actor, optimisers["actor"] = adam.step(actor, gradient, optimisers["actor"], rate)

        if self.ent_coef == "auto":
            size = batch.action.reals.shape[-1]
            surplus = entropy - (-size if self.target_entropy is None else self.target_entropy)
            log_alpha, optimisers["log_alpha"] = adam.step(
                log_alpha, surplus, optimisers["log_alpha"], rate
            )

        policy = eqx.tree_at(lambda p: (p.actor, p.critics), state.policy, (actor, critics))
        target = kit.soft_update(state.target, critics, self.tau)
        statistics = {
            "critic_loss": q_loss,
            "actor_loss": policy_loss,
            "mean_q": mean_q,
            "entropy": entropy,
            "temperature": alpha,
        }
        extras = state.extras | {"log_alpha": log_alpha}
        state = replace(state, policy=policy, optimiser=optimisers, target=target, extras=extras)
        return Update(state, statistics)
