"""Check a GPU's results against the CPU's, and time it beside Surefoot on this machine's CPU.

    python -m benchmarks.gpu
    python -m benchmarks.gpu --n-devices 4 sac-pendulum
    JAX_NUM_CPU_DEVICES=2 python -m benchmarks.gpu --device cpu --n-devices 2 --short

The difference is the distance between the two devices' weights after their first updates, as a
share of how far the weights moved. The exit status is 1 if one is too large. A rate is env steps a
second after warm-up, training included. Only a whole run on a GPU is saved, in benchmarks/results.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import records
from benchmarks.speed import workloads
from benchmarks.speed.time_surefoot import train, training
from benchmarks.speed.workloads import Workload
from surefoot.core.errors import InputError
from surefoot.learning.compute.devices import find_devices

_ROLLOUT = 2048 * 32
WORKLOADS = {
    "ppo-breakout": workloads.PPO_BREAKOUT,
    "dqn-breakout": workloads.DQN_BREAKOUT,
    "sac-pendulum": workloads.SAC_PENDULUM,
    "ppo-cartpole-2048-compiled": replace(
        workloads.PPO_CARTPOLE_COMPILED.with_settings(n_steps=32, batch_size=_ROLLOUT // 4),
        n_envs=2048,
        warm_up=_ROLLOUT,
        steps=20 * _ROLLOUT,
    ),
    "ppo-cartpole": replace(workloads.PPO_CARTPOLE, steps=20 * 512),  # Too small for a GPU?
}
_MORE_STEPS_ON_A_GPU = 8  # The workloads' lengths suit a CPU.
# Adam gives a gradient that is only rounding a full step. Unrelated updates differ by about 1.4.
_LARGEST_DIFFERENCE = 0.1


def shortened(workload: Workload) -> Workload:
    """A few small updates, which show that all of this works, and time nothing of use."""
    if "learning_starts" in workload.settings:
        return replace(workload.with_settings(learning_starts=10), warm_up=20, steps=20)
    small = workload.with_settings(n_steps=4, batch_size=16, n_epochs=1)
    return replace(small, n_envs=8, warm_up=32, steps=64)


def first_weights(workload: Workload, **options: Any) -> np.ndarray:
    """All the weights after one rollout, or after 20 steps with replay."""
    run = train(workload, workload.settings.get("learning_starts", 0) + 20, **options)
    return np.concatenate([array.ravel() for array in run.policy.weights.values()])


def measure(workload: Workload, device: dict[str, Any], more_steps: int) -> dict[str, Any]:
    """One row of the table."""
    with tempfile.TemporaryDirectory() as folder:
        start = first_weights(workload, learning_rate=0, out=folder)
        auto = records.read(Path(folder, "meta.json"))["hardware"]["device"]
    on_device, on_cpu = workload.with_settings(**device), workload.with_settings(device="cpu")
    found, expected = first_weights(on_device), first_weights(on_cpu)
    return {
        "difference": float(np.linalg.norm(found - expected) / np.linalg.norm(expected - start)),
        "rate": training(replace(on_device, steps=more_steps * workload.steps))["rate"],
        "cpu_rate": training(on_cpu)["rate"],
        "auto": auto,
    }


def table(rows: dict[str, dict[str, Any]]) -> str:
    header = ("Training", "Difference", "Steps/s", "On the CPU", "Ratio", "`auto` takes")
    cells = (
        (
            name,
            f"{row['difference']:.1e}",
            f"{row['rate']:,.0f}",
            f"{row['cpu_rate']:,.0f}",
            f"{row['rate'] / row['cpu_rate']:.2f}×",
            row["auto"],
        )
        for name, row in rows.items()
    )
    return records.markdown_table(header, cells)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)} (default: all)")
    add("--device", default="gpu", help="the one to check and time (default: gpu)")
    add("--n-devices", type=int, default=1, metavar="N")
    add("--short", action="store_true", help="only show that it works")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no workload is called '{min(unknown)}'")

    device = {"device": options.device, "n_devices": options.n_devices}
    try:
        name_of_device = str(find_devices(options.device, options.n_devices))
    except InputError as error:
        parser.error(str(error))
    is_real = options.device != "cpu" and not options.short
    rows = {}
    for name in options.names or WORKLOADS:
        began = time.perf_counter()
        workload = shortened(WORKLOADS[name]) if options.short else WORKLOADS[name]
        rows[name] = measure(workload, device, _MORE_STEPS_ON_A_GPU if is_real else 1)
        records.say(f"{name} took {time.perf_counter() - began:.0f} s")
    print(f"{name_of_device}, against {records.machine()}\n\n{table(rows)}")
    if is_real and not options.names:
        file = records.RESULTS / "gpu.json"
        records.write(file, records.read(file) | {name_of_device: rows | records.provenance()})
    wrong = [name for name, row in rows.items() if not row["difference"] <= _LARGEST_DIFFERENCE]
    if wrong:
        records.say(f"These differ from the CPU's by more than rounding: {', '.join(wrong)}.")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
