"""Parallelised Q-Network (Gallici et al., 2025): Q-learning with no replay and no target network.

It regresses Q(s, a) on the λ-return G = r + γ ((1 - λ) max Q(s', ·) + λ G') of fresh rollouts. Many
envs give the variety that replay would, and layer normalisation the stability of a target network.
"""

from dataclasses import replace

from jax import Array

from surefoot import kit
from surefoot.kit import Batch, Chance, Clock, Count, Fraction, Rate, State, Update, setting


class PQN(kit.NeuralAlgorithm):
    """Q-learning on parallel envs: quick and light on memory, where steps are cheap."""

    presets = "pqn"
    traced_settings = ("gamma", "learning_rate", "q_lambda")
    defaults = {"n_envs": 16, "layer_norm": True}
    default_activation = "relu"

    n_steps: Count = setting(32, "Steps from each env in one rollout.")
    batch_size: Count = setting(128, "The most steps in one minibatch.")
    n_epochs: Count = setting(4, "Passes over each rollout.")
    learning_rate: Rate = setting(5e-4, "The step size.")
    q_lambda: Fraction = setting(0.65, "0 gives one-step Q-learning, and 1 the rollout's return.")
    max_grad_norm: kit.Positive | None = setting(10.0, "The limit on the gradient's norm.")
    dueling: bool = setting(False, "Learn a state's value and its actions' advantages apart.")
    epsilon: Chance = setting(
        kit.Schedule(start=1.0, end=0.05, over=20_000), "The chance of a random action."
    )

    @classmethod
    def refusal(cls, spaces: kit.Spaces) -> str | None:
        return kit.refuse_unless_discrete(spaces)

    def experience(self) -> kit.Rollouts:
        return kit.Rollouts(self.n_steps)

    def init(self, setup: kit.Setup, key: Array) -> State:
        policy = kit.QNetwork(setup, key, dueling=self.dueling)
        return State(policy, self.optimiser.init(policy))

    def act(
        self, policy: kit.QNetwork, memory: kit.Memory, seen: kit.Seen, key: Array, clock: Clock
    ) -> kit.Decision:
        outputs, memory = policy.step(seen, memory)
        number = kit.epsilon_greedy(outputs.q_values, clock.read(self.epsilon), key)
        return kit.Decision(policy.actions.action(number), memory)

    def targets(self, state: State, batch: Batch) -> Array:
        """The λ-returns. They are V + GAE, where a state's value V is its best Q."""
        return kit.with_advantages(state.policy, batch, self.gamma, self.q_lambda).extras["return"]

    def loss(self, policy: kit.QNetwork, batch: Batch) -> tuple[Array, kit.Statistics]:
        number = policy.actions.number(batch.action.choices)
        q = kit.of_action(batch.unroll(policy).q_values, number)
        loss = batch.mean(0.5 * (q - batch.extras["target"]) ** 2)
        return loss, {"loss": loss, "mean_q": batch.mean(q)}

    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        def step(state: State, minibatch: Batch) -> tuple[State, kit.Statistics]:
            gradient, statistics = minibatch.gradient(self.loss, state.policy)
            rate = clock.read(self.learning_rate)
            policy, optimiser = self.optimiser.step(state.policy, gradient, state.optimiser, rate)
            return replace(state, policy=policy, optimiser=optimiser), statistics

        batch = batch.with_extras(target=self.targets(state, batch))
        state, statistics = kit.run_epochs(
            step, state, batch, key, n_epochs=self.n_epochs, batch_size=self.batch_size
        )
        return Update(state, statistics)
