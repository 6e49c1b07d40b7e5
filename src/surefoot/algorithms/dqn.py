"""Deep Q-Network (Mnih et al., 2015), with its best-known extensions as settings.

It regresses Q(s, a) on r + γ max Q_target(s', ·) over replayed transitions. Double Q-learning
(van Hasselt et al., 2016) lets the online network pick the action that the target values.
QR-DQN (Dabney et al., 2018) learns quantiles of the return, whose mean is Q.
"""

from dataclasses import replace
from typing import Literal

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from surefoot import kit
from surefoot.kit import Batch, Chance, Clock, Count, Fraction, Rate, State, Update, setting


class DQN(kit.OffPolicyAlgorithm, kit.NeuralAlgorithm):
    """Q-learning with a network and replay, for discrete actions."""

    presets = "dqn"
    traced_settings = ("gamma", "learning_rate")

    learning_rate: Rate = 5e-4
    buffer_size: Count = 100_000
    batch_size: Count = 64
    train_freq: Count = 4
    target_update_interval: Count = setting(500, "Env steps between hard copies to the target.")
    tau: Fraction = setting(1.0, "Below 1: a soft target update after each gradient step instead.")
    loss: Literal["huber", "squared"] = setting(
        "huber", "The loss on the TD error, without `quantiles`."
    )
    max_grad_norm: kit.Positive | None = setting(10.0, "The limit on the gradient's norm.")
    double: bool = setting(False, "The online network picks the action that the target values.")
    dueling: bool = setting(False, "Learn a state's value and its actions' advantages apart.")
    quantiles: Count | None = setting(None, "Learn this many quantiles of the return: QR-DQN.")
    prioritized: bool = setting(False, "Replay transitions with large errors more often.")
    priority_exponent: Fraction = setting(0.6, "Prioritized replay's α. 0 samples uniformly.")
    importance_exponent: Chance = setting(
        kit.Schedule(start=0.4, end=1.0), "Prioritized replay's β. 1 corrects its bias fully."
    )
    exploration: Literal["epsilon-greedy", "boltzmann"] = setting(
        "epsilon-greedy", "How actions are picked in training."
    )
    epsilon: Chance = setting(
        kit.Schedule(start=1.0, end=0.05, over=10_000), "The chance of a random action."
    )
    temperature: Rate = setting(1.0, "Boltzmann exploration's temperature, in units of Q.")

    @classmethod
    def refusal(cls, spaces: kit.Spaces) -> str | None:
        return kit.refuse_unless_discrete(spaces)

    def rates(self) -> dict[str, float | kit.Schedule]:
        unused = {"epsilon" if self.exploration == "boltzmann" else "temperature"}
        if not self.prioritized:
            unused.add("importance_exponent")
        return {name: rate for name, rate in super().rates().items() if name not in unused}

    def experience(self) -> kit.Replay:
        priorities = kit.Priorities(self.priority_exponent, self.importance_exponent)
        return replace(
            super().experience(),
            target_update_interval=self.target_update_interval if self.tau == 1 else None,
            priorities=priorities if self.prioritized else None,
        )

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy = kit.QNetwork(setup, key, dueling=self.dueling, quantiles=self.quantiles)
        return State(policy, self.optimiser.init(policy), target=policy)

    def act(
        self, policy: kit.QNetwork, memory: kit.Memory, seen: kit.Seen, key: Array, clock: Clock
    ) -> kit.Decision:
        outputs, memory = policy.step(seen, memory)
        warming_up = clock.step < self.learning_starts
        if self.exploration == "boltzmann":
            temperature = clock.read(self.temperature) * clock.exploration
            number = kit.boltzmann(outputs.q_values, jnp.where(warming_up, 1e20, temperature), key)
        else:
            epsilon = clock.read(self.epsilon) * clock.exploration
            number = kit.epsilon_greedy(outputs.q_values, jnp.where(warming_up, 1, epsilon), key)
        return kit.Decision(policy.actions.action(number), memory)

    def targets(self, state: State, batch: Batch) -> Array:
        """What each row's Q(s, a) should be; with quantiles, `[T, B, quantiles]`."""
        _, valued = batch.unroll_with_next(state.target)
        _, preferred = batch.unroll_with_next(state.policy) if self.double else (None, valued)
        best, discount = preferred.q_values.argmax(-1), batch.discount(self.gamma)
        if self.quantiles:
            following = kit.of_action(valued.quantiles, best)
            return kit.quantile_returns(
                batch.reward, discount, batch.ended, following, self.n_steps
            )
        next_value = kit.of_action(valued.q_values, best) if self.double else valued.value
        return kit.n_step_returns(batch.reward, discount, batch.ended, next_value, self.n_steps)

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        targets = self.targets(state, batch)

        def td_loss(policy: kit.QNetwork) -> tuple[Array, Array]:
            outputs, number = batch.unroll(policy), policy.actions.number(batch.action.choices)
            q = kit.of_action(outputs.q_values, number)
            if self.quantiles:
                losses = kit.quantile_loss(kit.of_action(outputs.quantiles, number), targets)
            else:
                losses = kit.huber(q - targets) if self.loss == "huber" else (q - targets) ** 2
            return batch.weighted_mean(losses), q

        (loss, q), gradient = eqx.filter_value_and_grad(td_loss, has_aux=True)(state.policy)
        rate = clock.read(self.learning_rate)
        policy, optimiser = self.optimiser.step(state.policy, gradient, state.optimiser, rate)
        target = state.target if self.tau == 1 else kit.soft_update(state.target, policy, self.tau)
        statistics = {"loss": loss, "mean_q": batch.mean(q)}
        state = replace(state, policy=policy, optimiser=optimiser, target=target)
        return Update(state, statistics, q - (targets.mean(-1) if self.quantiles else targets))
