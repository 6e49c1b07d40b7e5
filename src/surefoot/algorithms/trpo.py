"""Trust Region Policy Optimization (Schulman et al., 2015), with GAE.

It maximises the surrogate L = E[π(a|s) / π_old(a|s) · A] subject to KL(π_old ‖ π) ≤ δ. With g the
gradient of L and F the Fisher matrix, the step is x = F⁻¹g scaled by √(2δ / xᵀFx), and then shrunk
until it really improves L within the limit.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import count

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from surefoot import kit
from surefoot.kit import Batch, Clock, Count, Fraction, NonNegative, Rate, State, Update, setting


class TRPO(kit.NeuralAlgorithm):
    """Natural-gradient steps within a KL limit: steady, with little to tune."""

    presets = "trpo"
    traced_settings = ("gamma", "learning_rate", "gae_lambda", "max_kl", "cg_damping")
    defaults = {"n_envs": 4}
    running_totals = ("skipped_steps",)

    n_steps: Count = setting(256, "Steps from each env in one rollout.")
    gae_lambda: Fraction = setting(0.95, "GAE's trade of bias (0) against variance (1).")
    max_kl: Rate = setting(0.01, "The most that one update may move the policy, as a mean KL.")
    cg_max_steps: Count = setting(15, "Steps of conjugate gradient.")
    cg_damping: NonNegative = setting(0.1, "Added to the Fisher matrix's diagonal.")
    sub_sampling_factor: Count = setting(1, "Estimate the Fisher matrix from 1 in N steps.")
    line_search_max_iter: Count = setting(10, "Step sizes tried before the update is skipped.")
    line_search_shrinking_factor: Fraction = setting(0.5, "What each retry multiplies the step by.")
    ent_coef: Rate = setting(0.0, "The weight of the entropy bonus.")
    normalize_advantage: bool = setting(True, "Standardise advantages over the rollout.")
    learning_rate: Rate = setting(1e-3, "The step size for the value function.")
    vf_epochs: Count = setting(5, "The value function's passes over each rollout.")
    batch_size: Count = setting(64, "The most steps in one of its minibatches.")

    def experience(self) -> kit.Rollouts:
        return kit.Rollouts(self.n_steps)

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy = kit.ActorCriticModel(setup, key, may_share=False)
        skipped = jnp.zeros((), jnp.int32)
        return State(policy, self.optimiser.init(policy.critic), extras={"skipped": skipped})

    def surrogate(self, distribution: kit.Distribution, batch: Batch, clock: Clock) -> Array:
        """What the step maximises."""
        log_ratio = distribution.log_prob(batch.action) - batch.extras["old"].log_prob(batch.action)
        gain = batch.mean(jnp.exp(log_ratio) * batch.extras["advantage"])
        return gain + clock.read(self.ent_coef) * batch.mean(distribution.entropy())

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        batch = kit.with_advantages(state.policy, batch, self.gamma, self.gae_lambda)
        if self.normalize_advantage:
            advantage = kit.standardise(batch.extras["advantage"], batch.valid)
            batch = batch.with_extras(advantage=advantage)
        actor, statistics = self.improve(state.policy.actor, batch.sequences(), clock)
        critic, optimiser, value_loss = kit.fit_critic(
            state.policy.critic,
            state.optimiser,
            batch,
            key,
            rate=clock.read(self.learning_rate),
            n_epochs=self.vf_epochs,
            batch_size=self.batch_size,
            optimiser=self.optimiser,
        )
        policy = eqx.tree_at(lambda p: (p.actor, p.critic), state.policy, (actor, critic))
        skipped = state.extras["skipped"] + (statistics["step_size"] == 0)
        value, returns = batch.extras["value"], batch.extras["return"]
        statistics |= {
            "skipped_steps": skipped,
            "value_loss": value_loss,
            "mean_value": batch.mean(value),
            "explained_variance": kit.explained_variance(value, returns, batch.valid),
        }
        extras = state.extras | {"skipped": skipped}
        return Update(replace(state, policy=policy, optimiser=optimiser, extras=extras), statistics)

    def improve(
        self, actor: kit.Actor, batch: Batch, clock: Clock
    ) -> tuple[kit.Actor, kit.Statistics]:
        """One trust-region step, or the actor untouched if none is safe."""
        start, unflatten = ravel_pytree(actor)
        batch = batch.with_extras(old=batch.map(lambda part: part.unroll(actor)))
        max_kl = clock.read(self.max_kl)

        def actor_at(parameters: Array) -> kit.Actor:
            return kit.on_frozen(jax.lax.stop_gradient, unflatten(parameters))

        def measure(parameters: Array, part: Batch) -> tuple[Array, Array]:
            new = part.unroll(actor_at(parameters))
            return self.surrogate(new, part, clock), part.mean(part.extras["old"].kl(new))

        sample = _one_column_in(self.sub_sampling_factor, batch)

        def fisher_product(vector: Array) -> Array:
            def on(part: Batch) -> Array:
                return kit.fisher_vector_product(
                    lambda parameters: part.unroll(actor_at(parameters)),
                    lambda old, new: part.mean(old.kl(new)),
                    start,
                    vector,
                )

            return sample.average(on) + self.cg_damping * vector

        (before, _), gradient = batch.average(
            lambda part: jax.value_and_grad(measure, has_aux=True)(start, part)
        )
        direction = kit.conjugate_gradient(fisher_product, gradient, self.cg_max_steps)
        curvature = direction @ fisher_product(direction)
        full_step = direction * jnp.sqrt(2 * max_kl / curvature)
        is_usable = (curvature > 0) & jnp.isfinite(curvature) & jnp.isfinite(full_step).all()

        def trial(size: Array) -> tuple[Array, Array]:
            after, kl = batch.average(lambda part: measure(start + size * full_step, part))
            return after - before, kl

        size, statistics = self.line_search(trial, max_kl, is_usable)
        moved = jnp.where(size > 0, start + size * full_step, start)
        statistics["expected_improvement"] = jnp.where(size > 0, size * gradient @ full_step, 0)
        statistics["entropy"] = batch.mean(batch.extras["old"].entropy())
        return unflatten(moved), statistics

    def line_search(
        self, trial: Callable[[Array], tuple[Array, Array]], max_kl: kit.Scalar, is_usable: Array
    ) -> tuple[Array, kit.Statistics]:
        """The largest share of the step that improves within the limit, or 0."""
        n_trials = self.line_search_max_iter
        sizes = self.line_search_shrinking_factor ** jnp.arange(n_trials, dtype=jnp.float32)

        def unfinished(search: tuple[Array, ...]) -> Array:
            tried, accepted, *_ = search
            return is_usable & ~accepted & (tried < n_trials)

        def try_next(search: tuple[Array, ...]) -> tuple[Array, ...]:
            tried, _, improvements, kls = search
            improvement, kl = trial(sizes[tried])
            accepted = (improvement > 0) & jnp.isfinite(improvement) & (kl <= max_kl)
            return (
                tried + 1,
                accepted,
                improvements.at[tried].set(improvement),
                kls.at[tried].set(kl),
            )

        untried = jnp.full(n_trials, jnp.nan, jnp.float32)
        start: tuple[Array, ...] = (jnp.array(0), jnp.array(False), untried, untried)
        tried, accepted, improvements, kls = jax.lax.while_loop(unfinished, try_next, start)
        size = jnp.where(accepted, sizes[tried - 1], 0)
        return size, {
            "step_size": size,
            "backtracks": tried - accepted,
            "kl": jnp.where(accepted, kls[tried - 1], 0),
            "actual_improvement": jnp.where(accepted, improvements[tried - 1], 0),
            "line_search_step_size": jnp.where(jnp.arange(n_trials) < tried, sizes, jnp.nan),
            "line_search_improvement": improvements,
            "line_search_kl": kls,
        }


def _one_column_in(factor: int, batch: Batch) -> Batch:
    """The columns cycle through the envs, so a stride coprime to the width meets them all."""
    width = batch.valid.shape[1]
    stride = next(n for n in count(factor) if math.gcd(n, width) == 1)
    chosen = np.arange(-(-width // factor)) * stride % width
    return batch if factor == 1 else jax.tree.map(lambda x: x[:, chosen], batch)
