"""Learning from logged data alone: behaviour cloning, and IQL (Kostrikov et al., 2022).

Cloning maximises log π(a|s) over the log. Implicit Q-learning weights each of those terms by
exp(β (Q(s, a) - V(s))), where V is an upper expectile of Q over the logged actions, and Q regresses
on r + γ V(s'). It never values an action that the log lacks, and so cannot be fooled by one.
Critics can learn a small log by heart, and then find no advantage; whole episodes' returns still
tell good play from bad, and can weight the terms too (Hong et al., 2023).
"""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot import kit
from surefoot.kit import Batch, Clock, Count, Fraction, Rate, State, Update, setting

_LARGEST_WEIGHT = 100


class Offline(kit.NeuralAlgorithm):
    """The base of algorithms that learn from logged data. `steps` counts their gradient steps."""

    defaults = {"log": {"every": 1000}}
    default_hidden = (128, 128)
    default_activation = "relu"

    learning_rate: Rate = setting(1e-3, "The step size.")
    batch_size: Count = setting(128, "Logged steps in one gradient step.")

    def act(
        self, policy: kit.Model, memory: kit.Memory, seen: kit.Seen, key: Array, clock: Clock
    ) -> kit.Decision:
        outputs, memory = policy.step(seen, memory)
        return kit.Decision(policy.choose(outputs, None), memory)


class BC(Offline):
    """Behaviour cloning: does what the data did, and needs no rewards."""

    presets = "bc"
    traced_settings = ("learning_rate",)
    running_totals = ("held_out_mistakes", "held_out_error")

    scale_rewards: bool = False
    held_out: Fraction = setting(0.1, "The share of episodes kept back to measure its error on.")

    def experience(self) -> kit.Dataset:
        return kit.Dataset(batch_size=self.batch_size, held_out=self.held_out, needs_rewards=False)

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy = kit.ActorCriticModel(setup, key, has_critic=False)
        return State(policy, self.optimiser.init(policy))

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        def loss(policy: kit.Model, part: Batch) -> tuple[Array, kit.Statistics]:
            loss = -part.mean(log_likelihood(part.unroll(policy).distribution, part.action))
            return loss, {"loss": loss}

        gradient, statistics = batch.gradient(loss, state.policy)
        rate = clock.read(self.learning_rate)
        policy, optimiser = self.optimiser.step(state.policy, gradient, state.optimiser, rate)
        return Update(replace(state, policy=policy, optimiser=optimiser), statistics)


class IQL(Offline):
    """Implicit Q-learning: a better policy than the one that made the data."""

    presets = "iql"
    traced_settings = ("gamma", "learning_rate", "expectile", "beta", "tau")
    variant_names = {"n_steps": "{}-step", "episode_beta": "better episodes first"}

    learning_rate: Rate = 3e-4
    expectile: Fraction = setting(0.7, "0.5 values the logged policy, and near 1 its best actions.")
    beta: kit.NonNegative = setting(3.0, "How much better actions are preferred. 0 is cloning.")
    episode_beta: kit.NonNegative = setting(
        0.0, "How much episodes that earned more are preferred."
    )
    normalize_advantage: bool = setting(False, "Divide advantages by their size in the batch.")
    tau: Fraction = setting(0.005, "How far the targets move toward the critics at each update.")
    n_steps: Count = setting(1, "Logged steps that a reward is carried back at once.")

    def experience(self) -> kit.Dataset:
        return kit.Dataset(batch_size=self.batch_size, n_steps=self.n_steps, is_folded=False)

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy_key, critics_key = jax.random.split(key)
        policy = kit.ActorCriticModel(setup, policy_key, may_share=False)
        critics = kit.ActionCritics(setup, critics_key)
        optimiser = self.optimiser.init((policy, critics))
        return State(policy, optimiser, target=critics, extras={"critics": critics})

    def act(
        self, policy: kit.Model, memory: kit.Memory, seen: kit.Seen, key: Array, clock: Clock
    ) -> kit.Decision:
        decision = super().act(policy, memory, seen, key, clock)
        if not self.episode_beta:
            return decision
        # The data set fills in this extra for an algorithm that records it.
        blank = jnp.zeros(seen.first.shape, jnp.float32)
        return replace(decision, extras={kit.Dataset.SHORTFALL: blank})

    def sync_targets(self, state: State) -> State:
        return replace(state, target=state.extras["critics"])

    def targets(self, policy: kit.Model, q: Array, batch: Batch) -> Array:
        """What each row's Q should be: r + γ V(s'), plus the errors of the steps that follow.

        Those errors vanish as Q is learned, so poor logged actions further on are not held against
        this one. They count as far as V weights their actions: Retrace (Munos et al., 2016).
        """
        _, following = batch.unroll_with_next(policy)
        is_next_better = jnp.roll(q, -1, axis=0) > following.value
        weight = jnp.where(is_next_better, self.expectile, 1 - self.expectile)
        next_trace = weight / jnp.maximum(self.expectile, 1 - self.expectile)
        rewards = batch.reward, batch.discount(self.gamma), batch.ended
        return q + kit.generalised_advantages(*rewards, q, following.value, next_trace)

    def loss(
        self, networks: tuple[kit.Model, kit.ActionCritics], target: kit.ActionCritics, batch: Batch
    ) -> tuple[Array, kit.Statistics]:
        """The loss on each column's first row. The rows after it serve only its target."""
        policy, critics = networks
        target_q = target.score(batch.seen, batch.action).min(0)
        returns = jax.lax.stop_gradient(self.targets(policy, target_q, batch))
        batch, target_q, returns = jax.tree.map(lambda x: x[:1], (batch, target_q, returns))

        outputs = batch.unroll(policy)
        advantage = target_q - outputs.value
        sides = jnp.where(advantage > 0, self.expectile, 1 - self.expectile)
        value_loss = batch.mean(sides * advantage**2)

        q = critics.score(batch.seen, batch.action)
        critic_loss = batch.mean(((q - returns[None]) ** 2).mean(0))

        advantage = jax.lax.stop_gradient(advantage)
        if self.normalize_advantage:
            advantage /= jnp.sqrt(batch.mean(advantage**2)) + 1e-8
        weight = jnp.minimum(jnp.exp(self.beta * advantage), _LARGEST_WEIGHT)
        if self.episode_beta:  # For the actor alone: the critics must see bad luck too.
            weight *= jnp.exp(-self.episode_beta * batch.extras[kit.Dataset.SHORTFALL])
        actor_loss = -batch.mean(weight * log_likelihood(outputs.distribution, batch.action))
        losses = {"value_loss": value_loss, "critic_loss": critic_loss, "actor_loss": actor_loss}
        return sum(losses.values(), jnp.zeros(())), losses | {"mean_q": batch.mean(q[0])}

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        networks, rate = (state.policy, state.extras["critics"]), clock.read(self.learning_rate)
        gradient, statistics = eqx.filter_grad(self.loss, has_aux=True)(
            networks, state.target, batch
        )
        (policy, critics), optimiser = self.optimiser.step(
            networks, gradient, state.optimiser, rate
        )
        target = kit.soft_update(state.target, critics, self.tau)
        return Update(
            State(policy, optimiser, target, state.extras | {"critics": critics}), statistics
        )


def log_likelihood(distribution: kit.Distribution, action: kit.Action) -> Array:
    """A mean beyond a bound is no error for an action at that bound, since it is clipped to it."""
    mean = jax.lax.stop_gradient(distribution.mean)
    is_clipped = (jnp.abs(action.reals) == 1) & (mean * action.reals > 1)
    # With no floor, the noise would shrink for ever on a rule that has none.
    log_std = jnp.maximum(distribution.log_std, -5)
    reals = jnp.where(is_clipped, mean, action.reals)
    return replace(distribution, log_std=log_std).log_prob(kit.Action(action.choices, reals))
