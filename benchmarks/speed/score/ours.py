"""Surefoot's side: a plain `surefoot train` command, which signals ask for its policy."""

import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

import surefoot as sf
from benchmarks.processes import environment, failure, surefoot
from benchmarks.speed.score.referee import Referee
from benchmarks.speed.score.tasks import Task

_SECONDS_BETWEEN_POLLS = 0.01


def time_to_score(task: Task, seed: int, cache: Path) -> dict[str, Any]:
    """The referee's result. The time runs until the policy that passed was on disk."""
    with tempfile.TemporaryDirectory() as folder:
        run, log = Path(folder, "run"), Path(folder, "log")
        command = surefoot("train", task.algorithm, task.env, "--seed", seed, "--out", run)
        with log.open("w") as output:
            referee = Referee(task.score, time.time())
            process = psutil.Popen(
                command, env=environment(cache), stdout=output, stderr=subprocess.STDOUT
            )
        try:
            _follow(process, run / "policy.safetensors", referee)
            if status := process.poll():
                raise failure(command, status, log.read_text("utf-8", "replace"))
        finally:
            _to_each(_family(process), psutil.Process.kill)
            process.wait()
    return referee.result


def _follow(process: psutil.Popen, file: Path, referee: Referee) -> None:
    def version() -> int | None:
        return file.stat().st_mtime_ns if file.exists() else None

    def runs_until(is_ready: Callable[[], bool]) -> bool:
        while process.poll() is None and not is_ready():
            time.sleep(_SECONDS_BETWEEN_POLLS)
        return process.poll() is None

    def save() -> bool:
        before = version()
        process.send_signal(signal.SIGUSR1)
        return runs_until(lambda: version() != before)

    has_arrived, is_running = False, runs_until(file.exists)
    while is_running and not has_arrived:
        is_running = runs_until(lambda: referee.is_due) and save()
        if process.poll():
            return
        family = _family(process)
        _to_each(family, psutil.Process.suspend)
        has_arrived = _judge(file, referee)
        _to_each(family, psutil.Process.resume)


def _judge(file: Path, referee: Referee) -> bool:
    seconds, policy = referee.seconds, sf.load(file)

    def play(seed: int, episodes: int) -> list[float]:
        return list(sf.evaluate(policy, episodes=episodes, seed=seed).returns)

    return referee.judge(play, policy.steps, seconds)


def _family(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def _to_each(processes: list[psutil.Process], act: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            act(process)
