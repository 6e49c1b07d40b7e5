"""Three ways to use a log of the bakery's decisions: python examples/from_a_log.py"""

import runpy
import tempfile
from pathlib import Path

import numpy as np

import surefoot as sf

bakery = runpy.run_path(str(Path(__file__).with_name("bakery.py")))
env, rule = bakery["BakeryEnv"], bakery["rule"]
whims = np.random.default_rng(0)


def baker(observation, info):
    """Follows the rule only roughly, which shows what other amounts would earn."""
    return np.clip(rule(observation, info) + whims.normal(0, 30), 0, 300)


with tempfile.TemporaryDirectory() as folder:
    log = Path(folder, "log.csv")
    print(f"The log: {sf.evaluate(baker, env, episodes=300, trace=log).mean:.0f}")
    for algorithm, steps in (("bc", 3000), ("iql", 10_000), ("ppo", 50_000)):
        run = sf.train(algorithm, env, steps, data=log, progress=False)
        print(f"{algorithm}: {sf.evaluate(run.policy, episodes=300).mean:.0f}")
