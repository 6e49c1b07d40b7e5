"""Deterministic policy gradients: DDPG (Lillicrap et al., 2016) and TD3 (Fujimoto et al., 2018).

A critic regresses Q(s, a) on r + γ Q_target(s', μ_target(s')), and the actor μ climbs Q(s, μ(s)).
TD3 curbs the critic's optimism: it takes the lower of two critics, blurs the target action, and
moves the actor less often. Actions here run from -1 to 1, which stand for the env's bounds.
"""

from dataclasses import replace
from typing import Any, ClassVar, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot import kit
from surefoot.kit import Batch, Clock, Count, Fraction, NonNegative, Rate, State, Update, setting


class DDPG(kit.OffPolicyAlgorithm, kit.NeuralAlgorithm):
    """A deterministic actor that climbs a learned Q, for bounded Box actions."""

    presets = "ddpg"
    traced_settings = ("gamma", "learning_rate", "tau")
    default_hidden = (256, 256)
    n_critics: ClassVar[int] = 1

    critic_learning_rate: Rate | None = setting(None, "The critic's step size, if it differs.")
    tau: Fraction = setting(0.005, "How far the targets move toward the networks at each update.")
    policy_delay: Count = setting(1, "Critic steps for each step of the actor and the targets.")
    noise: Literal["gaussian", "ornstein-uhlenbeck"] = setting("gaussian", "Exploration noise.")
    noise_std: Rate = setting(0.1, "Its scale, with the action's bounds at ±1.")
    noise_theta: Fraction = setting(0.15, "The share of Ornstein-Uhlenbeck noise lost each step.")

    @classmethod
    def refusal(cls, spaces: kit.Spaces) -> str | None:
        return kit.refuse_unless_bounded(spaces)

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy = kit.ContinuousModel(setup, key, n_critics=self.n_critics, stochastic=False)
        optimisers = self.optimiser.init(policy.actor), self.optimiser.init(policy.critics)
        extras = {"steps": jnp.zeros((), jnp.int32), "actor_loss": jnp.zeros((), jnp.float32)}
        return State(policy, optimisers, target=policy, extras=extras)

    def blank_memory(self, policy: kit.ContinuousModel) -> kit.Memory:
        memory = super().blank_memory(policy)
        if self.noise == "ornstein-uhlenbeck":
            return memory | {"noise": jnp.zeros(policy.actor.head.n_reals, jnp.float32)}
        return memory

    def act(
        self,
        policy: kit.ContinuousModel,
        memory: kit.Memory,
        seen: kit.Seen,
        key: Array,
        clock: Clock,
    ) -> kit.Decision:
        outputs, next_memory = policy.step(seen, memory)
        greedy = policy.choose(outputs, None)
        noise_key, warm_up_key = jax.random.split(key)
        standard = kit.Distribution.gaussian(jnp.zeros_like(greedy.reals), 0.0)
        drawn, held = self.explore(standard, memory, seen, noise_key)
        noise = clock.read(self.noise_std) * clock.exploration * drawn.reals
        if self.noise == "ornstein-uhlenbeck":
            noise = next_memory["noise"] = (1 - self.noise_theta) * memory["noise"] + noise
        reals = jnp.where(
            clock.step < self.learning_starts,
            self.random_reals(held, warm_up_key, noise.shape),
            jnp.clip(greedy.reals + noise, -1, 1),
        )
        return kit.Decision(kit.Action(greedy.choices, reals), next_memory | held)

    def target_action(self, action: Array, key: Array) -> Array:
        """The action that the target critics value, given the target actor's."""
        return action

    def targets(self, target: kit.ContinuousModel, batch: Batch, key: Array) -> Array:
        """What each row's Q(s, a) should be."""
        _, next_policy = batch.unroll_with_next(target.actor)
        _, next_states = batch.unroll_with_next(target.critics)
        next_action = self.target_action(jnp.tanh(next_policy.mean), key)
        next_value = target.critics.score(next_states, next_action).min(0)
        discount = batch.discount(self.gamma)
        return kit.n_step_returns(batch.reward, discount, batch.ended, next_value, self.n_steps)

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        rate, critic_rate = clock.read(self.learning_rate), clock.read(self.critic_learning_rate)
        targets = self.targets(state.target, batch, key)
        actor_optimiser, critic_optimiser = state.optimiser

        def critic_loss(critics: kit.QCritics) -> tuple[Array, Array]:
            q = critics.score(batch.unroll(critics), batch.action.reals)
            return batch.mean(((q - targets[None]) ** 2).mean(0)), batch.mean(q[0])

        (loss, mean_q), gradient = jax.value_and_grad(critic_loss, has_aux=True)(
            state.policy.critics
        )
        critics, critic_optimiser = self.optimiser.step(
            state.policy.critics,
            gradient,
            critic_optimiser,
            rate if critic_rate is None else critic_rate,
        )

        def actor_loss(actor: kit.Actor) -> Array:
            action = jnp.tanh(batch.unroll(actor).mean)
            q = critics.score(batch.unroll(critics), action)[0]
            return batch.mean(self.cost_of_straying(batch, action) - q)

        def with_actor(actor: kit.Actor) -> kit.ContinuousModel:
            return eqx.tree_at(lambda p: (p.actor, p.critics), state.policy, (actor, critics))

        def move_actor(
            actor: kit.Actor, optimiser: Any, target: kit.ContinuousModel, _: Array
        ) -> tuple[Any, ...]:
            loss, gradient = jax.value_and_grad(actor_loss)(actor)
            actor, optimiser = self.optimiser.step(actor, gradient, optimiser, rate)
            return actor, optimiser, kit.soft_update(target, with_actor(actor), self.tau), loss

        steps = state.extras["steps"] + 1
        slow = state.policy.actor, actor_optimiser, state.target, state.extras["actor_loss"]
        is_due = steps % self.policy_delay == 0
        actor, actor_optimiser, target, latest_actor_loss = (
            move_actor(*slow)
            if self.policy_delay == 1
            else jax.lax.cond(is_due, move_actor, lambda *same: same, *slow)
        )
        extras = state.extras | {"steps": steps, "actor_loss": latest_actor_loss}
        optimisers = actor_optimiser, critic_optimiser
        state = replace(
            state, policy=with_actor(actor), optimiser=optimisers, target=target, extras=extras
        )
        return Update(
            state, {"critic_loss": loss, "actor_loss": latest_actor_loss, "mean_q": mean_q}
        )


class TD3(DDPG):
    """DDPG made steadier by twin critics, target noise and delayed actor steps."""

    presets = "td3"
    traced_settings = ("gamma", "learning_rate", "tau")
    n_critics = 2

    policy_delay: Count = 2
    target_policy_noise: NonNegative = setting(0.2, "The scale of the target action's noise.")
    target_noise_clip: NonNegative = setting(0.5, "The most that this noise may be.")

    def target_action(self, action: Array, key: Array) -> Array:
        noise = self.target_policy_noise * jax.random.normal(key, action.shape, action.dtype)
        noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        return jnp.clip(action + noise, -1, 1)
