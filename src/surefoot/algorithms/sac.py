"""Soft Actor-Critic with a tuned temperature (Haarnoja et al., 2018).

It maximises reward plus α times entropy. Two critics regress on r + γ (min Q_target(s', a') -
α log π(a'|s')), the actor climbs min Q(s, a) - α log π(a|s), and α holds the entropy at a target.
TQC (Kuznetsov et al., 2020) learns quantiles, and drops the highest in place of taking a minimum.
CrossQ (Bhatt et al., 2024) batch-normalises the critics, and so needs no Q_target.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot import kit
from surefoot.kit import Batch, Clock, Count, Fraction, Rate, State, Update, setting


class SoftActor(kit.OffPolicyAlgorithm, kit.NeuralAlgorithm):
    """The base of SAC and CrossQ: their actor and temperature. Only their critics differ."""

    default_hidden = (256, 256)

    learning_rate: Rate = 3e-4
    critic_learning_rate: Rate | None = setting(None, "The critic's step size, if it differs.")
    ent_coef: Literal["auto"] | kit.NonNegative = setting("auto", "The temperature α, or `auto`.")
    initial_temperature: kit.Positive = setting(1.0, "Where a tuned temperature starts.")
    target_entropy: kit.Real | None = setting(None, "What `auto` aims for. Unset: -action size.")
    policy_delay: Count = setting(1, "Critic steps for each step of the actor and the temperature.")

    @classmethod
    def refusal(cls, spaces: kit.Spaces) -> str | None:
        return kit.refuse_unless_bounded(spaces)

    def first_state(self, policy: kit.ContinuousModel, target: kit.QCritics | None) -> State:
        log_alpha = jnp.log(jnp.float32(self.initial_temperature))
        parts = {"actor": policy.actor, "critics": policy.critics, "log_alpha": log_alpha}
        optimisers = {name: self.optimiser.init(part) for name, part in parts.items()}
        extras: dict[str, Any] = {"log_alpha": log_alpha}
        if self.policy_delay > 1:
            latest = dict.fromkeys(("actor_loss", "entropy"), jnp.zeros((), jnp.float32))
            extras |= {"steps": jnp.zeros((), jnp.int32), "latest": latest}
        return State(policy, optimisers, target, extras)

    def act(
        self,
        policy: kit.ContinuousModel,
        memory: kit.Memory,
        seen: kit.Seen,
        key: Array,
        clock: Clock,
    ) -> kit.Decision:
        outputs, next_memory = policy.step(seen, memory)
        mean, log_std = outputs.distribution.mean, outputs.distribution.log_std
        scaled = kit.Distribution.gaussian(mean, log_std + jnp.log(clock.exploration))
        drawn, noise = self.explore(scaled, memory, seen, key)
        uniform = self.random_reals(noise, key, mean.shape)
        reals = jnp.where(clock.step < self.learning_starts, uniform, jnp.tanh(drawn.reals))
        return kit.Decision(kit.Action(drawn.choices, reals), next_memory | noise)

    @abstractmethod
    def fit_critics(
        self, state: State, batch: Batch, alpha: kit.Scalar, key: Array, rate: kit.Scalar
    ) -> tuple[State, kit.Statistics]:
        """One step of the critics."""

    def fit_actor(
        self, state: State, batch: Batch, alpha: kit.Scalar, key: Array, rate: kit.Scalar
    ) -> tuple[State, kit.Statistics]:
        """One step of the actor, and of the temperature."""
        actor, critics = state.policy.actor, state.policy.critics
        log_alpha, optimisers = state.extras["log_alpha"], dict(state.optimiser)
        step = self.optimiser.step

        def loss(actor: kit.Actor) -> tuple[Array, Array]:
            action, log_prob = kit.squashed_sample(batch.unroll(actor), key)
            q = critics.agreed_score(batch.unroll(critics), action)
            losses = alpha * log_prob - q + self.cost_of_straying(batch, action)
            return batch.mean(losses), -batch.mean(log_prob)

        (actor_loss, entropy), gradient = jax.value_and_grad(loss, has_aux=True)(actor)
        actor, optimisers["actor"] = step(actor, gradient, optimisers["actor"], rate)
        if self.ent_coef == "auto":
            size = batch.action.reals.shape[-1]
            surplus = entropy - (-size if self.target_entropy is None else self.target_entropy)
            log_alpha, optimisers["log_alpha"] = step(
                log_alpha, surplus, optimisers["log_alpha"], rate
            )
        policy = eqx.tree_at(lambda p: p.actor, state.policy, actor)
        extras = state.extras | {"log_alpha": log_alpha}
        state = replace(state, policy=policy, optimiser=optimisers, extras=extras)
        return state, {"actor_loss": actor_loss, "entropy": entropy}

    def with_critics_stepped(
        self, state: State, critics: kit.QCritics, gradient: kit.QCritics, rate: kit.Scalar
    ) -> State:
        critics, moments = self.optimiser.step(critics, gradient, state.optimiser["critics"], rate)
        policy = eqx.tree_at(lambda p: p.critics, state.policy, critics)
        return replace(state, policy=policy, optimiser=state.optimiser | {"critics": moments})

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        rate, critic_rate = clock.read(self.learning_rate), clock.read(self.critic_learning_rate)
        critic_key, actor_key = jax.random.split(key)
        alpha = jnp.exp(state.extras["log_alpha"]) if self.ent_coef == "auto" else self.ent_coef
        state, critics = self.fit_critics(
            state, batch, alpha, critic_key, rate if critic_rate is None else critic_rate
        )
        if self.policy_delay == 1:
            state, actors = self.fit_actor(state, batch, alpha, actor_key, rate)
        else:
            steps = state.extras["steps"]
            state, actors = kit.when(
                steps % self.policy_delay == 0,
                lambda state, _: self.fit_actor(state, batch, alpha, actor_key, rate),
                (state, state.extras["latest"]),
            )
            state = replace(state, extras=state.extras | {"steps": steps + 1, "latest": actors})
        return Update(state, critics | actors | {"temperature": jnp.asarray(alpha)})


class SAC(SoftActor):
    """A stochastic actor rewarded for entropy: sample-efficient on bounded Box actions."""

    presets = "sac"
    traced_settings = ("gamma", "learning_rate", "tau")

    tau: Fraction = setting(0.005, "How far the targets move toward the critics at each update.")
    quantiles: Count | None = setting(None, "Each critic learns this many quantiles: TQC.")

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy = kit.ContinuousModel(
            setup, key, n_critics=2, stochastic=True, quantiles=self.quantiles
        )
        return self.first_state(policy, target=policy.critics)

    def sync_targets(self, state: State) -> State:
        return replace(state, target=state.policy.critics)

    def targets(self, state: State, batch: Batch, alpha: kit.Scalar, key: Array) -> Array:
        """What each row's Q(s, a) should be; with quantiles, `[T, B, kept quantiles]`."""
        _, next_policy = batch.unroll_with_next(state.policy.actor)
        _, next_states = batch.unroll_with_next(state.target)
        action, log_prob = kit.squashed_sample(next_policy, key)
        rewards = batch.reward, batch.discount(self.gamma), batch.ended
        if not self.quantiles:
            next_q = state.target.score(next_states, action).min(0)
            return kit.n_step_returns(*rewards, next_q - alpha * log_prob, self.n_steps)
        pooled = jnp.sort(jnp.concatenate(state.target.quantiles(next_states, action), -1))
        n_dropped = quantiles_dropped(pooled.shape[-1])
        following = pooled[..., :-n_dropped] - alpha * log_prob[..., None]
        return kit.quantile_returns(*rewards, following, self.n_steps)

    def fit_critics(
        self, state: State, batch: Batch, alpha: kit.Scalar, key: Array, rate: kit.Scalar
    ) -> tuple[State, kit.Statistics]:
        targets = self.targets(state, batch, alpha, key)[None]

        def loss(critics: kit.QCritics) -> tuple[Array, Array]:
            quantiles = critics.quantiles(batch.unroll(critics), batch.action.reals)
            q = quantiles.mean(-1)
            losses = kit.quantile_loss(quantiles, targets) if self.quantiles else (q - targets) ** 2
            return batch.mean(losses.mean(0)), batch.mean(q.mean(0))

        (q_loss, mean_q), gradient = jax.value_and_grad(loss, has_aux=True)(state.policy.critics)
        state = self.with_critics_stepped(state, state.policy.critics, gradient, rate)
        target = kit.soft_update(state.target, state.policy.critics, self.tau)
        return replace(state, target=target), {"critic_loss": q_loss, "mean_q": mean_q}


class CrossQ(SoftActor):
    """SAC that learns more from each step: for bounded Box actions, where steps are costly.

    (s, a) and (s', a') go through its critics as one batch. Their actions come from different
    policies, so normalising them apart would value the two on different scales.
    """

    presets = "crossq"
    traced_settings = ("gamma", "learning_rate")
    adam_momentum = 0.5

    normalize_observations: bool = True
    learning_rate: Rate = 1e-3
    policy_delay: Count = 3

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy = kit.ContinuousModel(setup, key, n_critics=2, stochastic=True, batch_norm=True)
        return self.first_state(policy, target=None)

    def fit_critics(
        self, state: State, batch: Batch, alpha: kit.Scalar, key: Array, rate: kit.Scalar
    ) -> tuple[State, kit.Statistics]:
        _, next_policy = batch.unroll_with_next(state.policy.actor)
        next_action, log_prob = kit.squashed_sample(next_policy, key)
        rewards = batch.reward, batch.discount(self.gamma), batch.ended
        actions = jnp.concatenate([batch.action.reals, next_action])
        # What follows a termination is never valued, and may be any observation at all.
        counted = jnp.concatenate([batch.valid, batch.valid & ~batch.terminated])

        def loss(critics: kit.QCritics) -> tuple[Array, tuple[kit.QCritics, Array]]:
            states, next_states = batch.unroll_with_next(critics)
            scores, critics = critics.score_batch(states.followed_by(next_states), actions, counted)
            q, next_q = jnp.split(scores, 2, axis=1)
            next_value = jax.lax.stop_gradient(next_q.min(0)) - alpha * log_prob
            targets = kit.n_step_returns(*rewards, next_value, self.n_steps)
            return batch.mean(((q - targets[None]) ** 2).mean(0)), (critics, batch.mean(q.mean(0)))

        (q_loss, (critics, mean_q)), gradient = jax.value_and_grad(loss, has_aux=True)(
            state.policy.critics
        )
        state = self.with_critics_stepped(state, critics, gradient, rate)
        return state, {"critic_loss": q_loss, "mean_q": mean_q}


def quantiles_dropped(n_pooled: int) -> int:
    """How many of the highest TQC drops: the paper's 2 in 25."""
    return max(round(n_pooled * 2 / 25), 1)
