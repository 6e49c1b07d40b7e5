"""Train one PPO workload with rejax on gymnax's env, and print its rate as JSON.

This runs in the peers' environment. Imports come late: JAX sizes its thread pool as it starts.
"""

import argparse
import json
import time
from importlib.metadata import version

from benchmarks.processes import pin, usable_cores
from benchmarks.speed.workloads import Workload

_PACKAGES = ("rejax", "gymnax", "flax", "jax")


def compiled_rate(workload: Workload) -> float:
    """Steps a second of a whole run, which is one program. Compiling it is not timed."""
    import jax
    import rejax

    settings = workload.settings
    ppo = rejax.PPO.create(
        env=workload.env,
        agent_kwargs={"hidden_layer_sizes": workload.hidden, "activation": workload.activation},
        num_envs=workload.n_envs,
        num_steps=settings["n_steps"],
        num_epochs=settings["n_epochs"],
        num_minibatches=workload.n_envs * settings["n_steps"] // settings["batch_size"],
        max_grad_norm=0.5,  # Surefoot's default, and the other peers'.
        normalize_observations=settings["normalize_observations"],
        normalize_rewards=settings["scale_rewards"],
        total_timesteps=workload.steps,
        eval_freq=workload.steps,
        skip_initial_evaluation=True,
    ).replace(eval_callback=lambda *_: ())
    key = jax.random.PRNGKey(0)
    train = jax.jit(ppo.train).lower(key).compile()
    start = time.perf_counter()
    state, _ = jax.block_until_ready(train(key))
    seconds = time.perf_counter() - start
    return int(state.global_step) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Workload.from_json)
    parser.add_argument("threads", type=int)
    options = parser.parse_args()
    pin(usable_cores()[: options.threads])  # The only cap that JAX's threads obey.
    versions = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    print(json.dumps({"rate": compiled_rate(options.workload), "versions": versions}))


if __name__ == "__main__":
    main()
