"""Soft Actor-Critic with a tuned temperature (Haarnoja et al., 2018).

It maximises reward plus α times entropy. Two critics regress on r + γ (min Q_target(s', a') -
α log π(a'|s')), the actor climbs min Q(s, a) - α log π(a|s), and α holds the entropy at a target.
TQC (Kuznetsov et al., 2020) learns quantiles, and drops the highest in place of taking a minimum.
CrossQ (Bhatt et al., 2024) batch-normalises the critics, and so needs no Q_target.
XQC (Palenicek et al., 2025) is SAC with `batch_norm`, `atoms` and `keep_lengths`.
"""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field, model_validator

from surefoot import kit
from surefoot.kit import Batch, Clock, Count, Fraction, Rate, State, Update, setting

T = TypeVar("T")
_FEWEST_ATOMS = 16


class SoftActor(kit.OffPolicyAlgorithm, kit.NeuralAlgorithm):
    """The base of SAC and CrossQ: their actor and temperature. Only their critics differ."""

    default_hidden = (256, 256)

    learning_rate: Rate = 3e-4
    critic_learning_rate: Rate | None = setting(None, "The critic's step size, if it differs.")
    ent_coef: Literal["auto"] | kit.NonNegative = setting("auto", "The temperature α, or `auto`.")
    initial_temperature: kit.Positive = setting(1.0, "Where a tuned temperature starts.")
    target_entropy: kit.Real | None = setting(None, "What `auto` aims for, over all the reals.")
    entropy_each: kit.Real = setting(-1.0, "Without `target_entropy`, the aim for each real.")
    policy_delay: Count = setting(1, "Critic steps for each step of the actor and the temperature.")
    keep_lengths: bool = setting(False, "Weights before a normalisation may turn, but not grow.")

    @classmethod
    def refusal(cls, spaces: kit.Spaces) -> str | None:
        return kit.refuse_unless_bounded(spaces)

    def first_state(self, policy: kit.ContinuousModel, target: kit.QCritics | None) -> State:
        log_alpha = jnp.float32(math.log(self.initial_temperature))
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

        def loss(actor: kit.Actor) -> tuple[Array, Array]:
            action, log_prob = kit.squashed_sample(batch.unroll(actor), key)
            q = critics.agreed_score(batch.unroll(critics), action)
            losses = alpha * log_prob - q + self.cost_of_straying(batch, action)
            return batch.mean(losses), -batch.mean(log_prob)

        (actor_loss, entropy), gradient = jax.value_and_grad(loss, has_aux=True)(actor)
        actor, optimisers["actor"] = self._step(actor, gradient, optimisers["actor"], rate)
        if self.ent_coef == "auto":
            usual = self.entropy_each * batch.action.reals.shape[-1]
            surplus = entropy - (usual if self.target_entropy is None else self.target_entropy)
            log_alpha, optimisers["log_alpha"] = self.optimiser.step(
                log_alpha, surplus, optimisers["log_alpha"], rate
            )
        policy = eqx.tree_at(lambda p: p.actor, state.policy, actor)
        extras = state.extras | {"log_alpha": log_alpha}
        state = replace(state, policy=policy, optimiser=optimisers, extras=extras)
        return state, {"actor_loss": actor_loss, "entropy": entropy}

    def with_critics_stepped(
        self, state: State, critics: kit.QCritics, gradient: kit.QCritics, rate: kit.Scalar
    ) -> State:
        critics, moments = self._step(critics, gradient, state.optimiser["critics"], rate)
        policy = eqx.tree_at(lambda p: p.critics, state.policy, critics)
        return replace(state, policy=policy, optimiser=state.optimiser | {"critics": moments})

    def _step(self, model: T, gradient: T, moments: Any, rate: kit.Scalar) -> tuple[T, Any]:
        stepped, moments = self.optimiser.step(model, gradient, moments, rate)
        return kit.keep_lengths(stepped, model) if self.keep_lengths else stepped, moments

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
    atoms: Annotated[int, Field(ge=_FEWEST_ATOMS)] | None = setting(
        None, "Each critic learns the chances of this many returns."
    )
    batch_norm: bool = setting(False, "The critics have batch norms, in place of layer norms.")

    @model_validator(mode="after")
    def _atoms_fit(self) -> "SAC":
        if self.atoms and self.quantiles:
            raise ValueError("a critic learns atoms or quantiles, so give only one of them")
        if self.atoms and not self.scale_rewards:
            raise ValueError("atoms lie at fixed values, so they need scale_rewards=true")
        return self

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy = kit.ContinuousModel(
            setup,
            key,
            n_critics=2,
            stochastic=True,
            quantiles=self.quantiles,
            atoms=self.atoms,
            batch_norm="for-layer-norms" if self.batch_norm else None,
        )
        return self.first_state(policy, target=policy.critics)

    def sync_targets(self, state: State) -> State:
        return replace(state, target=state.policy.critics)

    def targets(self, state: State, batch: Batch, action: Array, bonus: Array) -> Array:
        """What each row's outputs should be, given the next action and its bonus for entropy."""
        if self.batch_norm:
            _, following, _ = outputs_with_next(state.target, batch, action)
        else:
            _, next_states = batch.unroll_with_next(state.target)
            following = state.target.outputs(next_states, action)
        rewards = batch.reward, batch.discount(self.gamma), batch.ended
        if self.quantiles:
            pooled = jnp.sort(jnp.concatenate(following, -1))
            kept = pooled[..., : -quantiles_dropped(pooled.shape[-1])]
            return kit.quantile_returns(*rewards, kept + bonus[..., None], self.n_steps)
        next_q = state.target.expected(following)
        if self.atoms:
            lower = jnp.where((next_q[0] <= next_q[1])[..., None], following[0], following[1])
            return kit.atom_returns(*rewards, lower, bonus, self.n_steps)
        return kit.n_step_returns(*rewards, next_q.min(0) + bonus, self.n_steps)

    def fit_critics(
        self, state: State, batch: Batch, alpha: kit.Scalar, key: Array, rate: kit.Scalar
    ) -> tuple[State, kit.Statistics]:
        _, next_policy = batch.unroll_with_next(state.policy.actor)
        next_action, log_prob = kit.squashed_sample(next_policy, key)
        targets = self.targets(state, batch, next_action, -alpha * log_prob)[None]

        def loss(critics: kit.QCritics) -> tuple[Array, tuple[kit.QCritics, Array]]:
            if self.batch_norm:
                outputs, _, critics = outputs_with_next(critics, batch, next_action)
            else:
                outputs = critics.outputs(batch.unroll(critics), batch.action.reals)
            q = critics.expected(outputs)
            if self.quantiles:
                losses = kit.quantile_loss(outputs, targets)
            else:
                losses = kit.atom_loss(outputs, targets) if self.atoms else (q - targets) ** 2
            return batch.mean(losses.mean(0)), (critics, batch.mean(q.mean(0)))

        (q_loss, (critics, mean_q)), gradient = jax.value_and_grad(loss, has_aux=True)(
            state.policy.critics
        )
        state = self.with_critics_stepped(state, critics, gradient, rate)
        target = kit.soft_update(state.target, state.policy.critics, self.tau)
        return replace(state, target=target), {"critic_loss": q_loss, "mean_q": mean_q}


class CrossQ(SoftActor):
    """SAC with batch-normalised critics and no targets, for bounded Box actions."""

    presets = "crossq"
    traced_settings = ("gamma", "learning_rate")
    adam_momentum = 0.5

    normalize_observations: bool = True
    learning_rate: Rate = 1e-3
    policy_delay: Count = 3

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy = kit.ContinuousModel(
            setup, key, n_critics=2, stochastic=True, batch_norm="after-layers"
        )
        return self.first_state(policy, target=None)

    def fit_critics(
        self, state: State, batch: Batch, alpha: kit.Scalar, key: Array, rate: kit.Scalar
    ) -> tuple[State, kit.Statistics]:
        _, next_policy = batch.unroll_with_next(state.policy.actor)
        next_action, log_prob = kit.squashed_sample(next_policy, key)
        rewards = batch.reward, batch.discount(self.gamma), batch.ended

        def loss(critics: kit.QCritics) -> tuple[Array, tuple[kit.QCritics, Array]]:
            outputs, next_outputs, critics = outputs_with_next(critics, batch, next_action)
            q, next_q = critics.expected(outputs), critics.expected(next_outputs)
            next_value = jax.lax.stop_gradient(next_q.min(0)) - alpha * log_prob
            targets = kit.n_step_returns(*rewards, next_value, self.n_steps)
            return batch.mean(((q - targets[None]) ** 2).mean(0)), (critics, batch.mean(q.mean(0)))

        (q_loss, (critics, mean_q)), gradient = jax.value_and_grad(loss, has_aux=True)(
            state.policy.critics
        )
        state = self.with_critics_stepped(state, critics, gradient, rate)
        return state, {"critic_loss": q_loss, "mean_q": mean_q}


def outputs_with_next(
    critics: kit.QCritics, batch: Batch, next_action: Array
) -> tuple[Array, Array, kit.QCritics]:
    """The outputs at (s, a) and at (s', a'), as one batch, and the critics that have seen it.

    The actions come from different policies, so normalising them apart would give two scales.
    """
    # What follows a termination is never valued, and may be any observation at all.
    counted = batch.valid, batch.valid & ~batch.terminated
    actions = batch.action.reals, next_action
    return critics.outputs_together(batch.unroll_with_next(critics), actions, counted)


def quantiles_dropped(n_pooled: int) -> int:
    """How many of the highest TQC drops: the paper's 2 in 25."""
    return max(round(n_pooled * 2 / 25), 1)
