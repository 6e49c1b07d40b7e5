"""Runs on Ray, each in a process of its own. A scenario fails by raising."""

import ipaddress
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import surefoot as sf
from surefoot.rollout.workers.ray.cluster import NO_ACCELERATORS
from tests.rollout.workers.helpers import (
    IMPALA,
    PPO,
    ROLLOUT,
    Signs,
    recent_accuracy,
    running,
    signal_the_job,
    wait_until,
)

ASK_FOR_NODES = """
import sys, ray
client = ray._raylet.GcsClient(address=sys.argv[1], cluster_id=sys.argv[2])
client.get_all_node_info(timeout=20)
"""


def family():
    return running([psutil.Process(), *psutil.Process().children(recursive=True)])


def check_is_private():
    import ray

    listening = 0
    for process in family():
        with suppress(psutil.NoSuchProcess):
            for socket in process.net_connections("inet"):
                listening += socket.status == psutil.CONN_LISTEN
                for end in filter(None, (socket.laddr, socket.raddr)):
                    address = ipaddress.ip_address(end.ip)
                    address = getattr(address, "ipv4_mapped", None) or address
                    assert address.is_loopback, (process.cmdline(), socket)
    assert listening >= 4
    cluster = ray._private.worker.global_worker.gcs_client
    stranger = subprocess.run(
        [sys.executable, "-c", ASK_FOR_NODES, cluster.address, cluster.cluster_id.hex()],
        env=os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0" * 64},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert stranger.returncode
    assert "authenticat" in stranger.stderr.lower(), stranger.stderr


def lose_a_node(folder):
    from ray.cluster_utils import Cluster

    def watch(step, row):
        if not rows:
            check_is_private()
            cluster.remove_node(nodes[1], allow_graceful=False)
        rows.append(row)
        printed = "".join(log.read_text() for log in (folder / "workers").iterdir())
        if printed.count("seeded") > IMPALA["n_envs"]:
            since_replaced.append(row)
        elif len(rows) > 10:
            time.sleep(0.2)  # Leave the cores to the replacement, and the learning until after.
        return len(since_replaced) < 100

    rows, since_replaced = [], []
    head = {"num_cpus": 0, "include_dashboard": False, **NO_ACCELERATORS}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        nodes = [cluster.add_node(num_cpus=1, **NO_ACCELERATORS) for _ in range(2)]
        run = sf.train(
            "impala",
            Signs,
            10**6,
            workers=2,
            ray=cluster.address,
            out=folder,
            on_update=watch,
            **IMPALA,
        )
    finally:
        cluster.shutdown()
    assert run.stopped_by == "callback"
    # Until Ray has noticed the loss, it may place a first replacement on the lost node.
    assert rows[-1]["worker_restarts"] in (1, 2)
    assert recent_accuracy(run) > 0.9


def private_clusters(folder):
    def state():
        return dict(os.environ), signal.getsignal(signal.SIGTERM), sys.excepthook, os.getpgrp()

    def watch(step, row):
        if step == ROLLOUT:
            check_is_private()
            started.extend(family()[1:])

    local = sf.train("ppo", Signs, 2 * ROLLOUT, workers=2, **PPO)
    before, started = state(), []
    for _ in range(2):  # The second has another token.
        run = sf.train("ppo", Signs, 2 * ROLLOUT, workers=2, ray="local", on_update=watch, **PPO)
        assert state() == before
        assert run.policy.value([1.0]) == local.policy.value([1.0])
        wait_until(lambda: not running(started), 30)


def signals_to_the_whole_job(folder):
    """It also runs as if under `uv run`, whose switch Ray has read before the run begins."""
    import ray
    from ray._private.runtime_env import uv_runtime_env_hook

    def watch(step, row):
        if step == ROLLOUT:
            check_is_private()
            assert not ray.get_runtime_context().runtime_env
        signal_the_job(signal.SIGUSR1 if step == ROLLOUT else signal.SIGTERM)

    def hook(_):
        raise AssertionError("Ray would start the workers through uv.")

    uv_runtime_env_hook._get_uv_run_cmdline = lambda: ["uv", "run", "surefoot"]
    uv_runtime_env_hook.hook = hook
    options = PPO | {"workers": 1}
    with pytest.raises(SystemExit, match="143"):
        sf.train("ppo", Signs, 3 * ROLLOUT, ray="local", out=folder, on_update=watch, **options)
    assert ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    wait_until(lambda: len(family()) == 1, 30)
    resumed = sf.resume(folder, env=Signs, ray=None, progress=False)
    assert resumed.resumed_from == 2 * ROLLOUT
    unbroken = sf.train("ppo", Signs, 3 * ROLLOUT, **options)
    assert resumed.policy.value([1.0]) == unbroken.policy.value([1.0])


def train_until_killed(folder):
    sf.train(
        "ppo", Signs, 10**7, workers=1, ray="local", on_update=lambda *_: folder.touch(), **PPO
    )


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
