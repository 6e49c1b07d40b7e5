"""TRPO with another surrogate. It keeps TRPO's settings, presets and statistics.

surefoot train examples/changed_trpo.py:CautiousTRPO CartPole-v1

To change more than a method, copy `surefoot/algorithms/trpo.py` here: it imports only public
names, and its line `presets = "trpo"` keeps the presets.
"""

import jax.numpy as jnp

import surefoot as sf
from surefoot import kit


class CautiousTRPO(sf.TRPO):
    """Shuns bad actions more than it seeks good ones."""

    caution: kit.Positive = kit.setting(2.0, "The factor on negative advantages.")

    def surrogate(self, distribution, batch, clock):
        log_ratio = distribution.log_prob(batch.action) - batch.extras["old"].log_prob(batch.action)
        advantage = batch.extras["advantage"]
        advantage = jnp.where(advantage < 0, self.caution * advantage, advantage)
        gain = batch.mean(jnp.exp(log_ratio) * advantage)
        return gain + clock.read(self.ent_coef) * batch.mean(distribution.entropy())
