"""Time PPO's update alone, and print as JSON the FLOPs a second of its matrix products."""

import json
import sys
import time
from statistics import median
from typing import Any
from unittest import mock

from benchmarks.speed.ceilings import matrix_flops_per_second
from benchmarks.speed.time_surefoot import train
from benchmarks.speed.workloads import Workload
from surefoot.learning.compute import engines
from surefoot.learning.device_state import DeviceState
from surefoot.native.lowering.program import Program


def flops_of_an_update(program: Program, workload: Workload) -> int:
    """Its largest loop runs once for each minibatch, and the rest once."""
    settings = workload.settings
    n_minibatches = workload.n_envs * settings["n_steps"] // settings["batch_size"]
    loops = (step.params["programs"] for step in program.steps if step.name == "while")
    minibatch = max(body.work for _, body in loops)
    return 2 * (program.work + (settings["n_epochs"] * n_minibatches - 1) * minibatch)


def measure(workload: Workload) -> dict[str, float]:
    seconds, learn = [], DeviceState.learn

    def timed(*arguments: Any) -> list[float]:
        start = time.perf_counter()
        report = learn(*arguments)
        seconds.append(time.perf_counter() - start)
        return report

    with (
        mock.patch.object(DeviceState, "learn", timed),
        mock.patch.object(engines, "lower", wraps=engines.lower) as lower,
    ):
        train(workload, workload.warm_up + workload.steps)
    program = max((call.args[0] for call in lower.call_args_list), key=lambda own: own.work)
    flops = flops_of_an_update(program, workload)
    return {"flops": flops / median(seconds[1:]), "limit": matrix_flops_per_second()}


if __name__ == "__main__":
    print(json.dumps(measure(Workload.from_json(sys.argv[1]))))
