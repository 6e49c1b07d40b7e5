"""A new algorithm: advantage-weighted regression (Peng et al., 2019), on fresh rollouts.

surefoot train examples/new_algorithm.py:AWR CartPole-v1 --steps 50000
"""

import jax.numpy as jnp

import surefoot as sf
from surefoot import kit


class AWR(sf.Algorithm):
    """Imitates its own actions, each weighted by exp(advantage / temperature)."""

    defaults = {"n_envs": 4}

    n_steps: kit.Count = kit.setting(128, "Steps from each env in one rollout.")
    learning_rate: kit.Rate = kit.setting(1e-3, "Adam's step size.")
    temperature: kit.Positive = kit.setting(1.0, "Lower values favour the best actions more.")

    def experience(self):
        return kit.Rollouts(self.n_steps)

    def init(self, setup, key):
        policy = kit.ActorCriticModel(setup, key)
        return kit.State(policy, kit.Adam().init(policy))

    def loss(self, policy, batch):
        outputs = batch.unroll(policy)
        imitation = batch.mean(batch.extras["weight"] * outputs.distribution.log_prob(batch.action))
        value_loss = batch.mean((outputs.value - batch.extras["return"]) ** 2)
        return value_loss - imitation, {"imitation": imitation, "value_loss": value_loss}

    def update(self, state, batch, key, clock):
        batch = kit.with_advantages(state.policy, batch, self.gamma, gae_lambda=0.95)
        advantage = kit.standardise(batch.extras["advantage"], batch.valid)
        batch = batch.with_extras(weight=jnp.minimum(jnp.exp(advantage / self.temperature), 20))

        def step(state, minibatch):
            gradient, statistics = minibatch.gradient(self.loss, state.policy)
            rate = clock.read(self.learning_rate)
            moved = kit.Adam().step(state.policy, gradient, state.optimiser, rate)
            return kit.State(*moved), statistics

        return kit.Update(*kit.run_epochs(step, state, batch, key, n_epochs=4, batch_size=128))
