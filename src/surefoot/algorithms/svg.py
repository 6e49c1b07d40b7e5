"""Stochastic Value Gradients through a learned model: SVG(∞) (Heess et al., 2015).

A model of the process is fitted to replay. Stretches of real steps are then played again in it,
with the policy's actions and the luck that those steps had. Their return is a smooth function of
the policy's weights, which climb its gradient. With no critic, nothing past `n_steps` counts.
"""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from surefoot import kit
from surefoot.kit import Batch, Clock, Count, CountOrZero, Rate, State, Update, setting

_ROWS_FOR_THE_MODEL = 4  # Of each stretch. Neighbours are too alike to be worth their cost.
_PULL_INTO_BOUNDS = 0.1
_FOR_THE_MODEL = kit.Adam(max_grad_norm=1.0, method="adamw", weight_decay=0.03)
_Imagined = tuple[Array, Array, Array]  # The state, the past actions, and the discount so far.


class SVG(kit.OffPolicyAlgorithm, kit.NeuralAlgorithm):
    """Learns a model of a smooth process, and a policy within it: for a few thousand steps."""

    presets = "svg"
    traced_settings = ("gamma", "learning_rate")
    default_activation = "silu"

    normalize_observations: bool = True
    scale_rewards: bool = True
    model_learning_rate: Rate = setting(3e-3, "The model's step size.")
    max_grad_norm: kit.Positive | None = setting(1.0, "The longest gradient of the policy.")
    batch_size: Count = setting(32, "Stretches of steps in one gradient step.")
    n_steps: Count = setting(24, "Steps in each stretch: how far the policy looks ahead.")
    past_actions: CountOrZero = setting(8, "Earlier actions that the model sees, for dead time.")
    n_models: Count = setting(2, "Models whose predictions are averaged.")

    @classmethod
    def refusal(cls, spaces: kit.Spaces) -> str | None:
        if spaces.observation.images:
            return "it cannot learn a model of images"
        return kit.refuse_unless_bounded(spaces)

    def experience(self) -> kit.Replay:
        rows = self.past_actions + self.n_steps
        return replace(super().experience(), n_steps=rows, is_folded=False)

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy_key, model_key = jax.random.split(key)
        policy = kit.ActorCriticModel(setup, policy_key, has_critic=False)
        model = kit.Dynamics(setup, model_key, self.n_models, self.past_actions)
        optimisers = self.optimiser.init(policy), _FOR_THE_MODEL.init(model)
        return State(policy, optimisers, extras={"model": model})

    def act(
        self, policy: kit.Model, memory: kit.Memory, seen: kit.Seen, key: Array, clock: Clock
    ) -> kit.Decision:
        outputs, next_memory = policy.step(seen, memory)
        drawn, noise = self.explore(outputs.distribution, memory, seen, key)
        uniform = self.random_reals(noise, key, drawn.reals.shape)
        reals = jnp.where(clock.step < self.learning_starts, uniform, drawn.reals)
        return kit.Decision(kit.Action(drawn.choices, reals), next_memory | noise)

    def with_past_actions(self, batch: Batch) -> Batch:
        """The last `n_steps` rows, each with the env's action and then those before it."""

        def step(recent: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            reals, is_first = row
            recent = _pushed(reals, jnp.where(is_first[:, None], 0, recent))
            return recent, recent

        reals = jnp.clip(kit.corrected(batch.action, batch.seen).reals, -1, 1)
        blank = jnp.zeros_like(jnp.tile(reals[0], 1 + self.past_actions))
        _, recent = jax.lax.scan(step, blank, (reals, batch.seen.first))
        batch = replace(batch, action=replace(batch.action, reals=recent))
        return jax.tree.map(lambda x: x[self.past_actions :], batch)

    def imagined_return(
        self, policy: kit.Model, model: kit.Dynamics, batch: Batch, luck: Array
    ) -> Array:
        """`[B]`: what the policy would have earned from each column's first state.

        Where the real episode ended, it goes on with the next one's luck. Only the model ends it.
        """

        def step(now: _Imagined, row: tuple[kit.Seen, Array, Array]) -> tuple[_Imagined, Array]:
            (state, past, weight), (like, step_luck, valid) = now, row
            seen = model.seen(state, like)
            outputs, _ = policy.step(seen, {})
            asked = kit.corrected(outputs.distribution.mode(), seen)
            reals = jnp.clip(asked.reals, -1, 1)
            action = replace(asked, reals=jnp.concatenate([reals, past], -1))
            following, reward, discount = (x.mean(0) for x in model.step(state, action, step_luck))
            # Beyond a bound the action has no gradient, and would never come back.
            reward -= _PULL_INTO_BOUNDS * ((asked.reals - reals) ** 2).sum(-1)
            following, _ = model.confined(following)
            later = following, _pushed(reals, past), weight * jnp.clip(discount, 0, 1)
            return later, jnp.where(valid, weight * reward, 0)

        n_reals = batch.action.reals.shape[-1] // (1 + self.past_actions)
        past = batch.action.reals[0, :, n_reals:]
        start = model.state(batch.seen)[0], past, jnp.ones_like(batch.reward[0])
        _, rewards = jax.lax.scan(step, start, (batch.seen, luck.swapaxes(0, 1), batch.valid))
        return rewards.sum(0)

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        batch = self.with_past_actions(batch)
        spaced = jax.tree.map(lambda x: x[:: -(-self.n_steps // _ROWS_FOR_THE_MODEL)], batch)
        model = state.extras["model"].including(spaced, self.gamma)
        every_row = jnp.ones((self.n_models, *spaced.valid.shape), bool)
        model_loss, gradient = eqx.filter_value_and_grad(kit.Dynamics.loss)(
            model, spaced, self.gamma, every_row
        )
        rate = clock.read(self.model_learning_rate)
        model, second = _FOR_THE_MODEL.step(model, gradient, state.optimiser[1], rate)

        luck = model.surprise(batch, self.gamma)
        loss, gradient = eqx.filter_value_and_grad(
            lambda policy: -self.imagined_return(policy, model, batch, luck).mean()
        )(state.policy)
        rate = clock.read(self.learning_rate)
        policy, first = self.optimiser.step(state.policy, gradient, state.optimiser[0], rate)
        state = State(policy, (first, second), state.target, state.extras | {"model": model})
        return Update(state, {"model_loss": model_loss, "imagined_return": -loss})


def _pushed(newest: Array, recent: Array) -> Array:
    """`recent`, with `newest` in front, and as long as it was."""
    return jnp.concatenate([newest, recent], -1)[..., : recent.shape[-1]]
