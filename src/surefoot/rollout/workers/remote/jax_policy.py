"""Starting JAX in a worker, for a policy that cannot act as native code."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from surefoot.envs.spaces.pair import Spaces
from surefoot.native.policy_step import PolicyStep
from surefoot.rollout.workers.messages import EnvShard


def follow_x64(uses_x64: bool) -> None:
    """Have JAX, if it is or will be imported here, use the learner's width of numbers."""
    os.environ["JAX_ENABLE_X64"] = str(uses_x64)
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_enable_x64", uses_x64)


def jax_policy_step(model: Any, spaces: Spaces, shard: EnvShard) -> PolicyStep:
    """The step for a `Job.model`, on one thread."""
    with _on_one_core(shard.index):
        import jax

        jax.devices()
    from surefoot.learning.bound_algorithm import bind
    from surefoot.learning.segment import segment_layout

    algorithm, network = model
    return segment_layout(bind(algorithm, spaces, network, "jax")).policy_step(shard.n_envs)


@contextmanager
def _on_one_core(index: int) -> Iterator[None]:
    """Thread pools made inside get one thread. After it the system may place them anywhere."""
    if sys.platform != "linux":
        yield
        return
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[index % len(cores)]})
    yield
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            os.sched_setaffinity(int(thread.name), cores)
