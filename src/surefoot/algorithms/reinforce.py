"""Monte-Carlo policy gradients on whole episodes: REINFORCE (Williams, 1992), and its batch form.

Both climb E[π(a|s) / π_old(a|s) · (G - b(s))], where G is the discounted return and b a learned
baseline. At the first step the ratio is 1, and its gradient is that of log π(a|s).
"""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot import kit
from surefoot.kit import Batch, Clock, Count, Positive, Rate, State, Update, setting


class Reinforce(kit.NeuralAlgorithm):
    """The plainest policy gradient: one step on each round of episodes."""

    presets = "reinforce"
    traced_settings = ("gamma", "learning_rate", "ent_coef")
    adam_epsilon = 1e-5
    defaults = {"n_envs": 4}

    learning_rate: Rate = setting(2e-3, "The step size for the policy.")
    n_epochs: Count = setting(1, "Gradient steps on each round of episodes.")
    ent_coef: Rate = setting(0.0, "The weight of the entropy bonus.")
    max_grad_norm: Positive | None = setting(None, "The limit on the gradient's norm.")
    normalize_advantage: bool = setting(False, "Standardise advantages over the round.")
    baseline: bool = setting(True, "Subtract a learned state value from the return.")
    critic_learning_rate: Rate = setting(1e-3, "The step size for the baseline.")
    vf_epochs: Count = setting(2, "The baseline's passes over each round.")
    batch_size: Count = setting(128, "The most steps in one of its minibatches.")

    def _baselines_optimiser(self) -> kit.Adam:
        return replace(super().optimiser, max_grad_norm=None, epsilon=1e-8)

    def experience(self) -> kit.Episodes:
        return kit.Episodes()

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy = kit.ActorCriticModel(setup, key, may_share=False, has_critic=self.baseline)
        optimisers = {"actor": self.optimiser.init(policy.actor)}
        if self.baseline:
            optimisers["critic"] = self._baselines_optimiser().init(policy.critic)
        return State(policy, optimisers)

    def loss(self, actor: kit.Actor, batch: Batch, clock: Clock) -> tuple[Array, kit.Statistics]:
        distribution = batch.unroll(actor)
        log_ratio = distribution.log_prob(batch.action) - batch.extras["log_prob"]
        log_ratio = jnp.where(batch.valid, log_ratio, 0)
        policy_loss = -batch.mean(jnp.exp(log_ratio) * batch.extras["advantage"])
        entropy = batch.mean(distribution.entropy())
        kl = batch.mean(jnp.expm1(log_ratio) - log_ratio)
        loss = policy_loss - clock.read(self.ent_coef) * entropy
        return loss, {"policy_loss": policy_loss, "entropy": entropy, "kl": kl}

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        policy, optimisers, statistics = state.policy, dict(state.optimiser), {}
        if self.baseline:
            # With λ = 1 this is G - b(s), where b also completes a return that a time limit cut.
            batch = kit.with_advantages(policy, batch, self.gamma, gae_lambda=1.0)
            advantage = batch.extras["advantage"]
            statistics["baseline_error"] = batch.mean(advantage**2)
            statistics["mean_value"] = batch.mean(batch.extras["value"])
            critic, optimisers["critic"], statistics["value_loss"] = kit.fit_critic(
                policy.critic,
                optimisers["critic"],
                batch,
                key,
                rate=clock.read(self.critic_learning_rate),
                n_epochs=self.vf_epochs,
                batch_size=self.batch_size,
                optimiser=self._baselines_optimiser(),
            )
            policy = eqx.tree_at(lambda p: p.critic, policy, critic)
        else:
            discount = batch.discount(self.gamma)
            advantage = kit.discounted_returns(batch.reward, discount, batch.ended)
        if self.normalize_advantage:
            advantage = kit.standardise(advantage, batch.valid)
        batch = batch.with_extras(advantage=advantage)

        def step(
            carry: tuple[kit.Actor, Any], _: None
        ) -> tuple[tuple[kit.Actor, Any], kit.Statistics]:
            actor, optimiser = carry
            gradient, measured = batch.gradient(lambda a, part: self.loss(a, part, clock), actor)
            rate = clock.read(self.learning_rate)
            return self.optimiser.step(actor, gradient, optimiser, rate), measured

        (actor, optimisers["actor"]), by_epoch = jax.lax.scan(
            step, (policy.actor, optimisers["actor"]), length=self.n_epochs
        )
        policy = eqx.tree_at(lambda p: p.actor, policy, actor)
        state = replace(state, policy=policy, optimiser=optimisers)
        return Update(state, statistics | jax.tree.map(jnp.mean, by_epoch))


class PG(Reinforce):
    """Batch policy gradient: standardised advantages, and several epochs on each round."""

    presets = "pg"
    traced_settings = ("gamma", "learning_rate", "ent_coef")
    defaults = {"n_envs": 8}

    learning_rate: Rate = 5e-4
    n_epochs: Count = 4
    max_grad_norm: Positive | None = 1.0
    normalize_advantage: bool = True
    vf_epochs: Count = 4
