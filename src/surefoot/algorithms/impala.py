"""IMPALA (Espeholt et al., 2018): actor-critic with V-trace, the modern form of A3C.

A rollout may come from an older policy μ. V-trace weighs each TD error by π(a|s) / μ(a|s), capped,
so the learner need not wait for its workers. When μ = π, it is A2C.
"""

from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from surefoot import kit
from surefoot.kit import Batch, Clock, Count, Fraction, Positive, Rate, State, Update, setting


class IMPALA(kit.NeuralAlgorithm):
    """Actor-critic that corrects for lag, so that a slow worker holds nobody up."""

    presets = "impala"
    traced_settings = ("gamma", "learning_rate", "ent_coef")
    adam_epsilon = 1e-5
    defaults = {"n_envs": 8}

    n_steps: Count = setting(16, "Steps from each env between updates.")
    learning_rate: Rate = setting(1e-3, "The step size.")
    critic_learning_rate: Rate | None = setting(None, "The critic's step size, if it differs.")
    gae_lambda: Fraction = setting(1.0, "Shortens the trace, trading variance for bias.")
    max_rho: Positive = setting(1.0, "The cap on the ratio that weighs each TD error.")
    max_c: Positive = setting(1.0, "The cap on the ratio that carries later errors back.")
    ent_coef: Rate = setting(0.001, "The weight of the entropy bonus.")
    vf_coef: kit.NonNegative = setting(0.5, "The weight of the value loss.")
    max_grad_norm: Positive | None = setting(0.5, "The limit on the gradient's norm.")

    def experience(self) -> kit.Rollouts:
        return kit.Rollouts(self.n_steps, tolerates_lag=True)

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy = kit.ActorCriticModel(setup, key)
        return State(policy, self.optimiser.init(policy))

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        current = batch.map(lambda part: part.unroll(state.policy))
        ratio = jnp.exp(current.distribution.log_prob(batch.action) - batch.extras["log_prob"])
        target, advantage = kit.vtrace(
            batch.reward,
            batch.discount(self.gamma),
            batch.ended,
            current.value,
            kit.next_values(state.policy, batch, current.value),
            ratio,
            lambda_=self.gae_lambda,
            max_rho=self.max_rho,
            max_c=self.max_c,
        )

        def loss(policy: kit.Model, part: Batch) -> tuple[Array, kit.Statistics]:
            outputs = part.unroll(policy)
            gains = outputs.distribution.log_prob(part.action) * part.extras["advantage"]
            terms = {
                "policy_loss": -part.mean(gains),
                "value_loss": part.mean((outputs.value - part.extras["target"]) ** 2),
                "entropy": part.mean(outputs.distribution.entropy()),
            }
            bonus = clock.read(self.ent_coef) * terms["entropy"]
            return terms["policy_loss"] + self.vf_coef * terms["value_loss"] - bonus, terms

        batch = batch.with_extras(target=target, advantage=advantage)
        gradient, statistics = batch.gradient(loss, state.policy)
        rates = clock.read(self.learning_rate), clock.read(self.critic_learning_rate)
        policy, optimiser = self.optimiser.step(state.policy, gradient, state.optimiser, *rates)
        statistics["mean_value"] = batch.mean(current.value)
        statistics["mean_rho"] = batch.mean(jnp.minimum(ratio, self.max_rho))
        return Update(replace(state, policy=policy, optimiser=optimiser), statistics)
