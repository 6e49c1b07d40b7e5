"""Advantage actor-critic (Sutton and Barto, 2018, section 13.5; Mnih et al., 2016).

One gradient step on each short rollout: the actor climbs E[log π(a|s) · A], and the critic moves
toward V + A. With λ = 0, A is the one-step TD error; with λ = 1, the n-step return less V.
"""

from dataclasses import replace

from jax import Array

from surefoot import kit
from surefoot.kit import Batch, Clock, Count, Fraction, Positive, Rate, State, Update, setting


class A2C(kit.NeuralAlgorithm):
    """Actor-critic on n-step returns over many envs: simple, and cheap for each step."""

    presets = "a2c"
    traced_settings = ("gamma", "learning_rate", "gae_lambda", "ent_coef")
    adam_epsilon = 1e-5
    defaults = {"n_envs": 8}

    n_steps: Count = setting(8, "Steps from each env in one rollout.")
    gae_lambda: Fraction = setting(1.0, "1 gives n-step returns, and 0 the one-step TD error.")
    learning_rate: Rate = setting(7e-4, "The step size.")
    critic_learning_rate: Rate | None = setting(None, "The critic's step size, if it differs.")
    ent_coef: Rate = setting(0.0, "The weight of the entropy bonus.")
    vf_coef: kit.NonNegative = setting(0.5, "The weight of the value loss.")
    max_grad_norm: Positive | None = setting(0.5, "The limit on the gradient's norm.")
    normalize_advantage: bool = setting(False, "Standardise advantages over the rollout.")

    def experience(self) -> kit.Rollouts:
        return kit.Rollouts(self.n_steps)

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy = kit.ActorCriticModel(setup, key)
        return State(policy, self.optimiser.init(policy))

    def loss(self, policy: kit.Model, batch: Batch, clock: Clock) -> tuple[Array, kit.Statistics]:
        outputs = batch.unroll(policy)
        log_prob = outputs.distribution.log_prob(batch.action)
        policy_loss = -batch.mean(log_prob * batch.extras["advantage"])
        value_loss = batch.mean((outputs.value - batch.extras["return"]) ** 2)
        entropy = batch.mean(outputs.distribution.entropy())
        loss = policy_loss + self.vf_coef * value_loss - clock.read(self.ent_coef) * entropy
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "mean_value": batch.mean(outputs.value),
        }

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        batch = kit.with_advantages(state.policy, batch, self.gamma, self.gae_lambda)
        if self.normalize_advantage:
            advantage = kit.standardise(batch.extras["advantage"], batch.valid)
            batch = batch.with_extras(advantage=advantage)
        gradient, statistics = batch.gradient(
            lambda policy, part: self.loss(policy, part, clock), state.policy
        )
        rates = clock.read(self.learning_rate), clock.read(self.critic_learning_rate)
        policy, optimiser = self.optimiser.step(state.policy, gradient, state.optimiser, *rates)
        return Update(replace(state, policy=policy, optimiser=optimiser), statistics)


class ActorCritic(A2C):
    """Actor-critic on the one-step TD error, with a rate each for actor and critic."""

    presets = "actor-critic"
    traced_settings = ("gamma", "learning_rate", "critic_learning_rate", "ent_coef")
    defaults = {"n_envs": 4}

    gae_lambda: Fraction = 0.0
    learning_rate: Rate = setting(5e-4, "The actor's step size.")
    critic_learning_rate: Rate | None = 2e-3
