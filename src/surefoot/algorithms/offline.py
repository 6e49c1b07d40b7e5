"""Learning from logged data alone: behaviour cloning, and IQL (Kostrikov et al., 2022).

Cloning maximises log π(a|s) over the log. Implicit Q-learning weights each of those terms by
exp(β (Q(s, a) - V(s))), where V is an upper expectile of Q over the logged actions, and Q regresses
on r + γ V(s'). It never values an action that the log lacks, and so cannot be fooled by one.
Critics can learn a small log by heart, and then find no advantage; whole episodes' returns still
tell good play from bad, and can weight the terms too (Hong et al., 2023). With `n_models`, learned
models of the process take the place of Q and of the weights: see `kit.Imagination`.
"""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot import kit
from surefoot.kit import Batch, Clock, Count, Fraction, Rate, Scalar, State, Update, setting

_LARGEST_WEIGHT = 100
_LEAST_LOG_STD = -5.0  # With no floor, the noise would shrink for ever on a rule that has none.
_FOR_MODELS = kit.Adam(method="adamw", weight_decay=0.02)
_DECAY_OF_ERRORS, _TOLERANCE, _AVERAGING = 0.995, 0.01, 0.02
Evidence = tuple[Array, Array, Array]  # The arguments of `EarlyStopping.including`.


class EarlyStopping(eqx.Module):
    """The running average of an actor, which stops following it while it learns a log by heart.

    That is while it errs more on held-out steps than it once did, and than on the other steps.
    """

    sums: Array  # Recent errors and then their weights, each on held-out steps and on the others.
    least: Array

    @classmethod
    def start(cls) -> "EarlyStopping":
        """The first state, as after a few wrong steps, so that a lucky batch sets no record."""
        return cls(jnp.full((2, 2), 0.1, jnp.float32), jnp.ones((), jnp.float32))

    @property
    def errors(self) -> Array:
        """The recent mean error on held-out steps, and on the others."""
        return self.sums[0] / (self.sums[1] + 1e-20)

    def including(self, errors: Array, weight: Array, is_held: Array) -> "EarlyStopping":
        """The state after a batch with these `[T, B]` errors, each from 0 to 1."""
        weights = jnp.stack([is_held, ~is_held]) * weight[None] / (weight.sum() + 1e-20)
        new = jnp.stack([weights * errors[None], weights]).sum((2, 3))
        moved = replace(self, sums=_DECAY_OF_ERRORS * self.sums + new)
        return replace(moved, least=jnp.minimum(self.least, moved.errors[0]))

    @property
    def has_stopped(self) -> Array:
        held_out, others = self.errors
        return held_out > jnp.maximum(self.least, others) + _TOLERANCE

    @property
    def statistics(self) -> kit.Statistics:
        return {
            "cloning_error": self.errors[0],
            "cloning_stopped": self.has_stopped.astype("float32"),
        }

    def follow(self, kept: kit.Actor, learner: kit.Actor) -> kit.Actor:
        """`kept`, a little nearer to `learner` unless it has stopped."""
        return kit.soft_update(kept, learner, jnp.where(self.has_stopped, 0, _AVERAGING))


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
    variant_names = {
        "n_steps": "{}-step",
        "episode_beta": "better episodes first",
        "n_models": "{} models",
    }

    learning_rate: Rate = 3e-4
    expectile: Fraction = setting(0.7, "0.5 values the logged policy, and near 1 its best actions.")
    beta: kit.NonNegative = setting(3.0, "How much better actions are preferred. 0 is cloning.")
    episode_beta: kit.NonNegative = setting(
        0.0, "How much episodes that earned more are preferred."
    )
    normalize_advantage: bool = setting(False, "Scale advantages by their size and their noise.")
    tau: Fraction = setting(0.005, "How far the targets move toward the critics at each update.")
    n_steps: Count = setting(1, "Logged steps that a reward is carried back at once.")
    held_out: Fraction = setting(0.0, "The share of episodes that tells it when to stop cloning.")
    n_models: kit.CountOrZero = setting(0, "Learned models of the process, to take the place of Q.")

    def experience(self) -> kit.Dataset:
        return kit.Dataset(batch_size=self.batch_size, n_steps=self.n_steps, is_folded=False)

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy_key, critics_key = jax.random.split(key)
        policy = kit.ActorCriticModel(setup, policy_key, may_share=False)
        critics = kit.ActionCritics(setup, critics_key)  # Which refuses memory, in either case.
        if not self.n_models:
            extras: dict[str, Any] = {"critics": critics}
            if self.held_out:
                extras |= {"learner": policy.actor, "stopping": EarlyStopping.start()}
            return State(policy, self.optimiser.init((policy, critics)), critics, extras)
        models = kit.Imagination(setup, critics_key, self.n_models)
        clone = kit.Actor(setup, jax.random.fold_in(key, 2), spread="state")
        optimisers = self.optimiser.init((policy, clone)), _FOR_MODELS.init(models)
        extras = {"clone": clone, "learner": clone, "stopping": EarlyStopping.start()}
        return State(policy, optimisers, extras=extras | {"models": models})

    def act(
        self, policy: kit.Model, memory: kit.Memory, seen: kit.Seen, key: Array, clock: Clock
    ) -> kit.Decision:
        # The data set fills in these extras for an algorithm that records them.
        needs = {
            kit.Dataset.SHORTFALL: self.episode_beta,
            kit.Dataset.LOT: self.held_out or self.n_models,
            kit.Dataset.ENDS_ON_TIME: self.n_models,
        }
        blank = jnp.zeros(seen.first.shape, jnp.float32)
        extras = {name: blank for name, is_needed in needs.items() if is_needed}
        return replace(super().act(policy, memory, seen, key, clock), extras=extras)

    def sync_targets(self, state: State) -> State:
        if self.n_models:
            return state
        learner = {"learner": state.policy.actor} if self.held_out else {}
        return replace(state, target=state.extras["critics"], extras=state.extras | learner)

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

    def cloning(
        self, actor: kit.Distribution, losses: Array, weight: Scalar, batch: Batch
    ) -> tuple[Array, Evidence]:
        """The weighted mean of an actor's losses, and what `EarlyStopping` judges it by."""
        weight = jnp.where(batch.valid, weight, 0)
        if self.episode_beta:  # For the actor alone: the critics must see bad luck too.
            weight *= jnp.exp(-self.episode_beta * batch.extras[kit.Dataset.SHORTFALL])
        is_held = jnp.zeros_like(batch.valid)
        if self.held_out:
            is_held = batch.extras[kit.Dataset.LOT] < self.held_out
        mistakes = actor.mode().choices != batch.action.choices
        distances = jnp.abs(actor.mean - _clipped(actor, batch.action))
        errors = jnp.concatenate([mistakes, jnp.minimum(distances, 1)], -1)
        loss = batch.mean(jnp.where(is_held, 0, weight) * losses)
        return loss, (errors.mean(-1), weight, is_held)

    def loss(
        self, networks: tuple[kit.Model, kit.ActionCritics], target: kit.ActionCritics, batch: Batch
    ) -> tuple[Array, tuple[kit.Statistics, Evidence]]:
        """The loss on each column's first row. The rows after it serve only its target."""
        policy, critics = networks
        both = target.score(batch.seen, batch.action)
        target_q = both.min(0)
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
            # What the critics differ by is noise, and weighting by it would only waste the log.
            size, noise = batch.mean(advantage**2) + 1e-16, batch.mean((both[0] - both[1])[:1] ** 2)
            advantage *= jnp.maximum(1 - noise / size, 0) / jnp.sqrt(size)
        weight = jnp.minimum(jnp.exp(self.beta * advantage), _LARGEST_WEIGHT)
        unlikeliness = -log_likelihood(outputs.distribution, batch.action)
        actor_loss, evidence = self.cloning(outputs.distribution, unlikeliness, weight, batch)
        losses = {"value_loss": value_loss, "critic_loss": critic_loss, "actor_loss": actor_loss}
        statistics = losses | {"mean_q": batch.mean(q[0])}
        return sum(losses.values(), jnp.zeros(())), (statistics, evidence)

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        rate, extras = clock.read(self.learning_rate), state.extras
        if self.n_models:
            return self.update_with_models(state, batch, key, rate)
        networks = _with_actor(state.policy, extras.get("learner")), extras["critics"]
        gradient, (statistics, evidence) = eqx.filter_grad(self.loss, has_aux=True)(
            networks, state.target, batch
        )
        (policy, critics), optimiser = self.optimiser.step(
            networks, gradient, state.optimiser, rate
        )
        if self.held_out:
            stopping = extras["stopping"].including(*evidence)
            extras = extras | {"learner": policy.actor, "stopping": stopping}
            policy = _with_actor(policy, stopping.follow(state.policy.actor, policy.actor))
            statistics |= stopping.statistics
        target = kit.soft_update(state.target, critics, self.tau)
        return Update(State(policy, optimiser, target, extras | {"critics": critics}), statistics)

    def update_with_models(self, state: State, batch: Batch, key: Array, rate: Scalar) -> Update:
        """A clone learns what the log does, and the models show the policy where to do better."""
        extras, firsts = state.extras, jax.tree.map(lambda x: x[:1], batch)

        def loss(
            networks: tuple[tuple[kit.Model, kit.Actor], kit.Imagination],
        ) -> tuple[Array, tuple[kit.Statistics, Evidence]]:
            (policy, learner), models = networks
            logged = firsts.unroll(learner)
            cloning, evidence = self.cloning(logged, median_loss(logged, firsts.action), 1, firsts)
            rest, figures = models.loss(policy, extras["clone"], batch, key, self.gamma, self.beta)
            return cloning + rest, (figures, evidence)

        actors = state.policy, extras["learner"]
        models = extras["models"].including(batch, self.gamma)
        slopes, (statistics, evidence) = eqx.filter_grad(loss, has_aux=True)((actors, models))
        (policy, learner), first = self.optimiser.step(actors, slopes[0], state.optimiser[0], rate)
        models, second = _FOR_MODELS.step(models, slopes[1], state.optimiser[1], 2 * rate)
        stopping = extras["stopping"].including(*evidence)
        extras = extras | {
            "models": models.settled(self.tau, statistics["td_error"]),
            "clone": stopping.follow(extras["clone"], learner),
            "learner": learner,
            "stopping": stopping,
        }
        state = State(policy, (first, second), extras=extras)
        return Update(state, statistics | stopping.statistics)


def _with_actor(policy: kit.ActorCriticModel, actor: kit.Actor | None) -> kit.ActorCriticModel:
    return policy if actor is None else eqx.tree_at(lambda own: own.actor, policy, actor)


def _clipped(distribution: kit.Distribution, action: kit.Action) -> Array:
    """The action's reals. A mean beyond a bound is no error for one there, and takes its place."""
    mean = jax.lax.stop_gradient(distribution.mean)
    return jnp.where((jnp.abs(action.reals) == 1) & (mean * action.reals > 1), mean, action.reals)


def log_likelihood(distribution: kit.Distribution, action: kit.Action) -> Array:
    """log π(a|s), given that reals are clipped to their bounds."""
    floored = replace(distribution, log_std=jnp.maximum(distribution.log_std, _LEAST_LOG_STD))
    return floored.log_prob(kit.Action(action.choices, _clipped(distribution, action)))


def median_loss(distribution: kit.Distribution, action: kit.Action) -> Array:
    """A cloning loss that takes `mean` to each real's median, which random actions do not shift.

    It takes `log_std` to the log of the mean distance from there.
    """
    gaps = distribution.mean - _clipped(distribution, action)
    distance = gaps * jnp.sign(gaps)  # The gradient of `abs` is not 0 at 0.
    floored = jax.lax.stop_gradient(distance) + jnp.exp(_LEAST_LOG_STD)
    of_spread = floored * jnp.exp(-distribution.log_std) + distribution.log_std
    terms = distribution.log_probs(action)
    of_choices = terms[..., : terms.shape[-1] - gaps.shape[-1]]
    return (distance + 0.1 * of_spread).sum(-1) - of_choices.sum(-1)
