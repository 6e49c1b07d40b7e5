"""Trials on Ray, each scenario in a process of its own. One fails by raising."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import surefoot as sf
from surefoot.rollout.trials.ray.processes import RayProcesses
from surefoot.rollout.workers.ray.cluster import NO_ACCELERATORS
from surefoot.runs.folder import RunFolder
from surefoot.training.trials import capacity
from tests.rollout.workers.helpers import running, wait_until
from tests.rollout.workers.ray_scenarios import check_is_private
from tests.support import assert_same_runs

ENV = '''
import os, signal, time
from pathlib import Path

import gymnasium as gym
import numpy as np
from beside import reward_for
from surefoot.core.naming import paths


def rule(observation, info):
    return 0


class Walk(gym.Env):
    """On a node, it reports to the folder `control`, and obeys the files there at step 40."""

    observation_space = gym.spaces.Box(-1.0, 1.0, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, control, bonus=0.0):
        self.control, self.bonus, self.steps, self.name = Path(control), bonus, 0, None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return self.observe(), {}

    def step(self, action):
        self.steps, self.left = self.steps + 1, self.left - 1
        if self.steps == 40 and paths.copies_folder:
            self.obey()
        reward = reward_for(action, self.sign) + self.bonus
        return self.observe(), reward, self.left == 0, False, {}

    def observe(self):
        self.sign = self.np_random.choice([-1.0, 1.0])
        return np.array([self.sign], np.float32)

    def obey(self):
        (self.control / paths.copies_folder.name).write_text(str(paths.copies_folder))
        for checkpoints in paths.copies_folder.glob("*/seed-*/checkpoints"):
            self.name = checkpoints.parent.name
        if self.file("raise").exists():
            raise ValueError("the env is broken")
        if self.file("die").exists():
            os._exit(9)
        if self.file("hold").exists():
            self.file("held").write_text(os.environ["RAY_RAYLET_PID"])
        while self.file("hold").exists() and not signal.getsignal(signal.SIGTERM).stop:
            time.sleep(0.05)

    def close(self):
        if self.name:
            self.file("steps").write_text(str(self.steps))

    def file(self, suffix):
        return self.control / f"{self.name}.{suffix}"
'''
PPO = {"n_envs": 1, "n_steps": 16, "batch_size": 16, "hidden": [4], "checkpoint.every": 32}
WALK = "walk.py:Walk"


def write_code(folder):
    """Into a new working folder. Gives the env's settings, and the folder that controls it."""
    (user := folder / "user").mkdir()
    (control := folder / "control").mkdir()
    os.chdir(user)
    Path("walk.py").write_text(ENV)
    Path("beside.py").write_text("reward_for = lambda action, sign: float(action == (sign > 0))")
    env = {"kwargs": {"control": str(control)}, "restore": True}
    Path("walk.json").write_text(json.dumps({"env": env}))
    Path("ppo.json").write_text(json.dumps(PPO | {"eval.every": 0}))
    return control


def hide_from_nodes(user):
    """Take the user's folder away for as long as any actor lives."""
    begin, close = RayProcesses.__init__, RayProcesses.close

    def begin_and_hide(*arguments):
        begin(*arguments)
        user.rename(user.with_name("hidden"))

    def close_and_show(*arguments):
        close(*arguments)
        user.with_name("hidden").rename(user)

    RayProcesses.__init__, RayProcesses.close = begin_and_hide, close_and_show


def scratch_folders(control):
    """Those that trials have run in since the last call."""
    reports = list(control.glob("surefoot-*"))
    folders = [Path(report.read_text()) for report in reports]
    for report in reports:
        report.unlink()
    assert folders
    return folders


def check_nothing_is_left(control):
    folders = scratch_folders(control)
    wait_until(lambda: not any(map(Path.exists, folders)), 30)
    return folders


def hold(control, out, names, step=32):
    """Wait until these seeds' envs are held, and their checkpoints of `step` are here."""
    for name in names:
        (control / f"{name}.hold").touch()
    for name in names:
        wait_until((out / name / f"checkpoints/{step:010d}.safetensors").exists, 600)
        wait_until(lambda held=control / f"{name}.held": held.exists() and held.read_text())


def release(control):
    for file in [*control.glob("*.hold"), *control.glob("*.held")]:
        file.unlink()


@contextmanager
def cluster_of(n_nodes):
    from ray.cluster_utils import Cluster

    capacity.usable_cores = lambda: 1  # What the cluster is compared with runs in this process.
    node = {"num_cpus": 1, **NO_ACCELERATORS}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        for _ in range(n_nodes - 1):
            cluster.add_node(**node)
        yield cluster
    finally:
        cluster.shutdown()


def three_nodes(folder):
    with cluster_of(3) as cluster:
        control = write_code(folder)
        hide_from_nodes(Path.cwd())
        sweep_that_loses_a_node(cluster, folder, control)
        grid_that_reads_files(cluster.address, folder, control)
        search(cluster.address, folder, control)
        race(cluster.address, folder, control)


def sweep_that_loses_a_node(cluster, folder, control):
    def lose_a_node():
        try:
            hold(control, folder / "ray", names := ["seed-0", "seed-1", "seed-2"])
            check_is_private()
            node = next(iter(cluster.worker_nodes))
            raylet = str(node.all_processes["raylet"][0].process.pid)
            [lost] = [name for name in names if (control / f"{name}.held").read_text() == raylet]
            cluster.remove_node(node, allow_graceful=False)
            # Its actor outlives the node for a moment, and could still send a later checkpoint.
            for name in set(names) - {lost}:
                (control / f"{name}.hold").unlink()
            wait_until(lambda: (control / f"{lost}.held").read_text() not in ("", raylet), 600)
            return lost
        finally:
            release(control)

    def sweep(out, **settings):
        files = ["walk.json", "ppo.json"]
        return sf.sweep("ppo", WALK, 96, seeds=range(16), config=files, out=out, **settings)

    with ThreadPoolExecutor() as threads:
        loss = threads.submit(lose_a_node)
        on_ray = sweep(folder / "ray", ray=cluster.address)
    folders = check_nothing_is_left(control)
    assert len(folders) >= 3 and not any(own.is_relative_to(folder) for own in folders)
    steps = {file.stem: int(file.read_text()) for file in control.glob("*.steps")}
    assert steps.pop(loss.result()) == 96 - 32 + 32 % 5  # It replayed part of an episode.
    assert list(steps.values()) == 15 * [96]
    for there, here in zip(on_ray, sweep(folder / "here", progress=False), strict=True):
        check_same(there.folder, here.folder)


def check_same(there, here):
    """The same results, files, settings and record. No path of a node's is among them."""
    assert_same_runs(there, here)
    first, second = RunFolder(there), RunFolder(here)
    assert first.read_config() == second.read_config()
    assert first.read_meta() | {"id": 0} == second.read_meta() | {"id": 0}
    names = [
        sorted(file.relative_to(run) for file in run.rglob("*") if "tfevents" not in file.name)
        for run in (there, here)
    ]
    assert names[0] == names[1]


def grid_that_reads_files(address, folder, control):
    Path("log.csv").write_text(
        "episode,observation,action,reward\n"
        + "".join(f"{row // 5},{row % 2 * 2 - 1},{row % 2},1\n" for row in range(40))
    )
    shutil.copy(folder / "here/seed-0/policy.safetensors", "start.safetensors")
    shutil.copytree(folder / "here/seed-1", "teacher")
    options = {"config": ["walk.json", "ppo.json"], "load": "start.safetensors", "data.episodes": 2}
    options |= {"baseline": "walk.py:rule", "eval.every": 48, "progress": False}
    options["grid"] = {"data": ["log.csv", "teacher"]}
    on_ray = sf.sweep("ppo", WALK, 48, out=folder / "ray-grid", ray=address, **options)
    check_nothing_is_left(control)
    at_home = sf.sweep("ppo", WALK, 48, out=folder / "grid", **options)
    for there, here in zip(on_ray, at_home, strict=True):
        check_same(there.folder, here.folder)


def search(address, folder, control):
    def tune(name, **settings):
        space = {"kwargs.bonus": {"low": 0.0, "high": 9.0}}
        sizes = {"trials": 10, "trial_seeds": 1, "final_seeds": 1, "eval.episodes": 1}
        settings |= PPO | {"config": "walk.json", "progress": False}
        found = sf.tune(
            "ppo", f"{folder}/user/{WALK}", 96, space=space, out=folder / name, **sizes, **settings
        )
        return found.to_data() | {"study": None, "config": Path(found.config).read_text()}

    on_ray = tune("ray-search", ray=address)
    check_nothing_is_left(control)
    assert {trial["outcome"] for trial in on_ray["trials"]} == {"complete", "pruned"}
    assert on_ray == tune("search")


def race(address, folder, control):
    def auto(name, **settings):
        settings |= {"config": "walk.json", "hidden": [4], "progress": False}
        run = sf.train(WALK, steps=13_000, out=folder / name, **settings)
        outcomes = RunFolder(run.folder).read_race()["outcomes"]
        return {recipe: outcome["scores"] for recipe, outcome in outcomes.items()}

    on_ray = auto("ray-auto", ray=address)
    check_nothing_is_left(control)
    assert len(on_ray) > 1 and all(on_ray.values())
    assert on_ray == auto("auto")
    assert_same_runs(folder / "ray-auto", folder / "auto")


def stops(folder):
    """A sweep of the command line is stopped, goes on, is killed, and ends without Ray."""

    def stop(number, step, *arguments):
        command = [sys.executable, "-m", "surefoot", *arguments, "--ray", cluster.address]
        with subprocess.Popen(command) as process:
            hold(control, folder / "ray", ["seed-0", "seed-1"], step)
            family = psutil.Process().children(recursive=True)
            trials = [own for own in running(family) if "processes.child" in str(own.cmdline())]
            process.send_signal(number)
        check_nothing_is_left(control)
        assert len(trials) >= 2
        wait_until(lambda: not running(trials), 30)
        release(control)
        return process.returncode, RunFolder(folder / "ray/seed-0").checkpoints.files()[-1].stem

    control, files = write_code(folder), ["walk.json", "ppo.json"]
    train = ["train", "ppo", WALK, "--steps=128", "--seeds=0-1", f"--out={folder / 'ray'}"]
    train += [f"--config={file}" for file in files]
    with cluster_of(2) as cluster:
        assert stop(signal.SIGTERM, 32, *train) == (143, "0000000040")
        resume = ["resume", str(folder / "ray"), "--trust"]
        assert stop(signal.SIGKILL, 64, *resume) == (-9, "0000000064")
    options = {"seeds": [0, 1], "config": files, "progress": False}
    resumed = sf.sweep("ppo", WALK, 128, out=folder / "ray", **options)
    unbroken = sf.sweep("ppo", WALK, 128, out=folder / "here", **options)
    for there, here in zip(resumed, unbroken, strict=True):
        assert_same_runs(there.folder, here.folder)


def failures(folder):
    """On a private cluster, one seed raises, and another's process dies whenever it is tried."""
    control = write_code(folder)
    (control / "seed-0.raise").touch()
    (control / "seed-1.die").touch()
    options = {"config": ["walk.json", "ppo.json"], "out": folder / "ray", "ray": "local"}
    options |= {"checkpoint.every": 0, "parallel.max_restarts": 1}
    logging.basicConfig(filename=folder / "warnings")
    with pytest.raises(sf.TrainingError, match=r"2 of 3 runs failed.* --ray local"):
        sf.sweep("ppo", WALK, 96, seeds=range(3), **options)
    check_nothing_is_left(control)
    said = (folder / "warnings").read_text()
    assert said.count("seed-0 failed: ValueError: the env is broken") == 1
    assert said.count("It goes on from step") == 1
    assert "seed-1 failed: Its process exited with status 9." in said
    statuses = [RunFolder(folder / f"ray/seed-{seed}").read_meta()["status"] for seed in range(3)]
    assert statuses == ["failed", "running", "finished"]


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
