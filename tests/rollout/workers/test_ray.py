import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

import surefoot as sf
from surefoot.rollout.workers.ray.cluster import private_folder, private_variables
from tests.rollout.workers.helpers import PPO, Signs, running, wait_until

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")


@contextmanager
def scenario(name, path, variables=(), package="workers"):
    command = [sys.executable, "-m", f"tests.rollout.{package}.ray_scenarios", name, str(path)]
    environment, root = os.environ | dict(variables), Path(__file__).parents[3]
    with subprocess.Popen(command, cwd=root, env=environment, process_group=0) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.end_to_end
def test_a_cluster_of_three_nodes_is_private_and_loses_one_and_the_run_still_learns(tmp_path):
    folder = private_folder()
    try:
        with scenario("lose_a_node", tmp_path, private_variables(folder)) as process:
            assert process.wait(300) == 0
    finally:
        shutil.rmtree(folder)


@pytest.mark.exhaustive
def test_private_clusters_give_the_local_bits_and_leave_nothing_behind(tmp_path):
    with scenario("private_clusters", tmp_path) as process:
        assert process.wait(300) == 0


@pytest.mark.exhaustive
def test_a_private_cluster_does_not_outlive_kill_9(tmp_path):
    with scenario("train_until_killed", tmp_path / "updated") as process:
        wait_until(lambda: (tmp_path / "updated").exists() or process.poll() is not None)
        [head] = psutil.Process(process.pid).children()
        started, folder = [head, *head.children(recursive=True)], head.environ()["RAY_TMPDIR"]
        process.kill()
    try:
        wait_until(lambda: not running(started), 60)
    finally:
        for left in running(started):
            with suppress(psutil.NoSuchProcess):
                left.kill()
    assert not Path(folder).exists()


@pytest.mark.exhaustive
def test_a_private_cluster_ignores_uv_and_outlasts_signals_to_the_whole_job(tmp_path):
    with scenario("signals_to_the_whole_job", tmp_path) as process:
        assert process.wait(300) == 0


def test_a_wrong_address_is_bad_input():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in ("nonsense", f"127.0.0.1:{deaf.getsockname()[1]}"):
            with pytest.raises(sf.InputError, match="Cannot join the Ray cluster"):
                sf.train("ppo", Signs, workers=2, ray=address, **PPO)


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(sf.InputError, match=r"surefoot\[ray\]"):
        sf.train("ppo", Signs, ray="local", **PPO)
