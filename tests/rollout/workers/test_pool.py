import os
import re
import signal

import psutil
import pytest

import surefoot as sf
from tests.rollout.workers.helpers import PPO, ROLLOUT, Signs, claim, local_workers
from tests.support import assert_same_runs


@pytest.mark.end_to_end
def test_a_killed_and_a_hung_worker_are_replaced_with_fresh_seeds(tmp_path, caplog):
    def misbehave(steps):
        if steps == 5 and claim(tmp_path / "killed"):
            os.kill(os.getpid(), signal.SIGKILL)
        if steps == 6 and claim(tmp_path / "hung"):
            os.kill(os.getpid(), signal.SIGSTOP)

    run = sf.train(
        "ppo",
        lambda: Signs(misbehave),
        3 * ROLLOUT,
        workers=2,
        parallel={"timeout": 3},
        out=tmp_path / "run",
        **PPO,
    )

    assert (run.steps, run.updates) == (3 * ROLLOUT, 3)
    assert (run.folder / "updates.csv").read_text().count("worker_restarts") == 1
    printed = "".join(file.read_text() for file in (run.folder / "workers").iterdir())
    for event in ("killed by signal 9", "no answer for 3 s"):
        assert event in caplog.text
        assert event in printed
    seeds = re.findall(r"seeded with (\d+)", printed)
    assert len(set(seeds)) == len(seeds) == 6
    assert not local_workers()


@pytest.mark.end_to_end
def test_signals_to_the_whole_job_save_the_workers_too(tmp_path, caplog):
    def send(step, _):
        for process in (*local_workers(), psutil.Process()):
            process.send_signal(signal.SIGUSR1 if step == ROLLOUT else signal.SIGTERM)

    options = PPO | {"workers": 1}
    with pytest.raises(SystemExit, match="143"):
        sf.train("ppo", Signs, 3 * ROLLOUT, out=tmp_path / "a", on_update=send, **options)
    assert sf.resume(tmp_path / "a", env=Signs, progress=False).resumed_from == 2 * ROLLOUT
    sf.train("ppo", Signs, 3 * ROLLOUT, out=tmp_path / "b", **options)
    assert_same_runs(tmp_path / "a", tmp_path / "b")
    assert not caplog.text


def test_repeated_deaths_end_the_run_saved_with_the_workers_own_error(tmp_path):
    def overheat(steps):
        if steps == 20:
            raise OSError("the motor overheated")

    with pytest.raises(sf.TrainingError, match="2 times in a row: OSError: the motor") as raised:
        sf.train(
            "ppo",
            lambda: Signs(overheat),
            10 * ROLLOUT,
            workers=1,
            parallel={"max_restarts": 1},
            out=tmp_path,
            **PPO,
        )

    assert "in overheat" in str(raised.value)
    assert sf.load(tmp_path).steps == 2 * ROLLOUT
    assert "the motor overheated" in (tmp_path / "workers/0.log").read_text()
    assert not local_workers()


@pytest.mark.exhaustive
def test_deaths_far_apart_are_forgiven_and_a_run_saved_without_its_worker_resumes(tmp_path, caplog):
    def overheat(steps):
        if steps == 20:
            raise OSError("the motor overheated")

    def train(**parallel):
        return sf.train(
            "ppo", lambda: Signs(overheat), 3 * ROLLOUT, workers=1, parallel=parallel, **options
        )

    options = PPO
    assert train(max_restarts=1, forgive_after=1e-6).steps == 3 * ROLLOUT
    options = PPO | {"out": tmp_path}
    with pytest.raises(sf.TrainingError):
        train(max_restarts=0)
    resumed = sf.resume(tmp_path, env=Signs, progress=False)
    assert (resumed.resumed_from, resumed.steps) == (ROLLOUT, 3 * ROLLOUT)
    assert "start afresh" in caplog.text


@pytest.mark.exhaustive
def test_an_env_that_cannot_be_made_in_a_worker_fails_at_once(caplog):
    learner = os.getpid()

    def make():
        if os.getpid() != learner:
            raise OSError("the licence is for one process")
        return Signs()

    with pytest.raises(sf.TrainingError, match="could not start: OSError: the licence"):
        sf.train("ppo", make, ROLLOUT, workers=1, **PPO)
    assert "replaced" not in caplog.text
