"""An env that exists only once is never sent its old actions again, and can have a worker."""

from pathlib import Path

import pytest

import surefoot as sf
from tests.support import Corridor, tiny_ppo, train


class Logged(Corridor):
    """One long episode, with a line in the file `log` for each action."""

    def __init__(self, log):
        super().__init__(200)
        self.log = Path(log)

    def step(self, action):
        with self.log.open("a") as file:
            print(action, file=file)
        return super().step(action)


class Closable(Logged):
    def close(self):
        pass


class Locked(Logged):
    def __init__(self, log):
        super().__init__(log)
        self.log.with_suffix(".lock").touch(exist_ok=False)

    def close(self):
        self.log.with_suffix(".lock").unlink()


def n_replayed(folder, env, changes=None, **settings):
    """How many actions a run of 5 steps is sent again, when it resumes for 5 more."""
    log, run = folder / "actions.txt", folder / "run"
    if isinstance(env, type):
        settings["env_kwargs"] = {"log": str(log)}
    else:
        env = env(log)
    train("a2c", env, 5, out=run, n_steps=5, hidden=[8], **settings)
    sf.resume(run, 10, env=env, progress=False, **changes or {})
    return len(log.read_text().split()) - 10


def one_object(log):
    return Logged(log)


def factory_of_one_object(log):
    env = Logged(log)
    return lambda: env


@pytest.mark.parametrize("env", [Closable, Locked, one_object, factory_of_one_object])
def test_a_lone_env_is_not_sent_its_old_actions(env, tmp_path, caplog):
    assert n_replayed(tmp_path, env, n_envs=1) == 0
    assert "env.restore=true" in caplog.text


def test_they_are_replayed_if_asked_for_and_for_a_simulator(tmp_path_factory):
    new = tmp_path_factory.mktemp
    assert n_replayed(new("asked"), Locked, {"restore": True}, n_envs=1) == 5
    assert n_replayed(new("simulator"), Logged, n_envs=1) == 5
    assert n_replayed(new("forbidden"), Logged, {"restore": False}, n_envs=1) == 0


@pytest.mark.parametrize(("env", "replayed"), [(Locked, 0), (Closable, 5)])
def test_a_second_copy_tells_where_one_env_is_only_the_default(env, replayed, tmp_path):
    log, run = tmp_path / "actions.txt", tmp_path / "run"
    arguments = {"env_kwargs": {"log": str(log)}, "wrappers": [{"discretise": {"bins": 1}}]}
    train("q-learning", env, 5, out=run, **arguments)
    sf.resume(run, 10, env=env, progress=False)
    assert len(log.read_text().split()) == 10 + replayed


@pytest.mark.end_to_end
def test_a_lone_worker_trains_resumes_and_is_evaluated_at_the_end(tmp_path):
    log, folder = tmp_path / "actions.txt", tmp_path / "run"
    settings = {"env_kwargs": {"log": str(log)}, "eval": {"episodes": 1, "final_episodes": 0}}
    run = tiny_ppo(Locked, 25, n_envs=1, workers=1, out=folder, **settings)
    assert [row["step"] for row in run.evals] == [25]
    run = sf.resume(folder, 50, env=Locked, progress=False)
    assert [row["step"] for row in run.evals] == [25, 50]
    assert len(log.read_text().split()) == 50 + 2 * 200
    assert not log.with_suffix(".lock").exists()
