"""No command overwrites results that cannot be had again."""

import shutil

import pytest

import surefoot as sf
from surefoot.runs.folder import RunFolder
from surefoot.training.launch import Launch
from surefoot.training.seeds.group import resume_group, train_group
from tests.support import assert_same_runs, stop_after
from tests.training.tabular import contents, table

OFTEN = {"checkpoint": {"every": 40, "keep": 9}}
LOSSES = {
    "the folder": lambda run: shutil.rmtree(run / "checkpoints"),
    "every file": lambda run: [file.unlink() for file in RunFolder(run).checkpoints.files()],
    "the last": lambda run: RunFolder(run).checkpoints.files()[-1].unlink(),
    "the policy too": lambda run: [LOSSES["the folder"](run), RunFolder(run).policy_file.unlink()],
}
COMMANDS = {
    "resume": lambda run: sf.resume(run, 200, progress=False),
    "train": lambda run: table(out=run, resume=True, **OFTEN),
    "group": lambda run: resume_group(run.parent, [], Launch(progress=False)),
    "seeds": lambda run: train_group(
        "q-learning",
        [{"steps": 100, "backend": "gymnasium", "eval.every": 0, **OFTEN}],
        Launch(env="FrozenLake-v1", progress=False),
        "0",
        run.parent,
        preset=False,
        resume=True,
    ),
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return table(out=tmp_path_factory.mktemp("whole"), **OFTEN).folder


@pytest.fixture
def run(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "seed-0")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("loss", LOSSES)
def test_a_finished_run_that_lost_checkpoints_is_left_as_it_is(loss, command, run):
    LOSSES[loss](run)
    before = contents(run)
    with pytest.raises(sf.InputError, match=r"missing.*--load"):
        COMMANDS[command](run)
    assert contents(run) == before


def test_so_is_one_that_ended_by_episodes(tmp_path):
    table(steps=None, max_episodes=20, out=tmp_path, **OFTEN)
    LOSSES["the last"](tmp_path)
    with pytest.raises(sf.InputError, match="checkpoint of its last step"):
        sf.resume(tmp_path)


class KilledError(BaseException):
    pass


@pytest.mark.parametrize("step", [0, 80, 100])
def test_a_kill_between_a_policy_and_its_checkpoint_resumes(step, whole, tmp_path, monkeypatch):
    from surefoot.runs.checkpoints import Checkpoints

    def save(self, at, *rest, save=Checkpoints.save):
        if at == step:
            raise KilledError
        save(self, at, *rest)

    with monkeypatch.context() as patch, pytest.raises(KilledError):
        patch.setattr(Checkpoints, "save", save)
        table(out=tmp_path, **OFTEN)
    assert sf.resume(tmp_path, progress=False).steps == 100
    assert_same_runs(whole, tmp_path)


def test_a_stopped_run_that_must_go_back_keeps_a_copy_of_what_it_had(tmp_path):
    stopped = table(steps=500, out=tmp_path, on_episode=stop_after(9), **OFTEN)
    had = {name: (tmp_path / name).read_bytes() for name in ("policy.safetensors", "episodes.csv")}
    LOSSES["the last"](tmp_path)
    assert sf.resume(tmp_path, progress=False).resumed_from < stopped.steps
    for name, content in had.items():
        assert (tmp_path / f"before-resume-{stopped.steps}" / name).read_bytes() == content


def test_a_run_records_how_it_stopped(tmp_path):
    def status():
        meta = RunFolder(tmp_path).read_meta()
        return meta["status"], meta["stopped_at"]

    seen = []
    stopped = table(out=tmp_path, on_episode=lambda _: seen.append(status()) or False)
    assert (seen, status()) == ([("running", None)], ("stopped", stopped.steps))
    with pytest.raises(ZeroDivisionError):
        sf.resume(tmp_path, on_episode=lambda _: 1 / 0, progress=False)
    assert status()[0] == "failed"
    sf.resume(tmp_path, progress=False)
    assert status() == ("finished", 100)


def test_a_finished_run_gets_back_the_files_that_it_lacks(whole, run):
    for name in ("curve.png", "episodes.csv"):
        (run / name).unlink()
    (run / "updates.csv").write_text("mine")
    sf.resume(run, progress=False)
    assert (run / "episodes.csv").read_bytes() == (whole / "episodes.csv").read_bytes()
    assert (run / "curve.png").exists()
    assert (run / "updates.csv").read_text() == "mine"
