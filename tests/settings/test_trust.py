"""Someone else's run runs no code and contacts nothing, whichever way it is opened."""

import os
import shutil
from contextlib import suppress

import pytest
from typer.testing import CliRunner

import surefoot as sf
from surefoot.cli.main import app
from surefoot.runs.folder import RunFolder
from surefoot.runs.tensor_file import read_tree, write_tree
from surefoot.training.launch import Launch
from surefoot.training.resuming import ownership
from surefoot.training.resuming.reopening import reopen, store_changes
from tests.support import surefoot
from tests.training.tabular import as_format_1, edit_json, table, write_pay

PLANTED = {
    "env": lambda settings: settings["env"].update(id="theirs.py:Env"),
    "env-like-atari": lambda settings: settings["env"].update(id="ale_py:/../theirs.py:Env"),
    "env-function": lambda settings: settings["env"].update(id="theirs:make"),
    "wrapper": lambda settings: settings["env"].update(wrappers=[{"type": "theirs.py:Wrap"}]),
    "algorithm": lambda settings: settings["algorithm"].update(name="theirs.py:Learner"),
    "network": lambda settings: settings["network"].update(custom="theirs:Net"),
}
SHORT_FORMS = {
    "network-as-text": lambda settings: settings.update(network="theirs.py:Net"),
    "bare-key": lambda settings: settings.update(wrappers=["theirs.py:Wrap"]),
    "wrapper-as-key": lambda settings: settings["env"].update(wrappers=[{"theirs.py:Wrap": {}}]),
}
WAYS_IN = [
    "resume group/seed-0",
    "resume group",
    "eval group/seed-0",
    "compare group --episodes 1",
    "train --load group/seed-0 --steps 9 --out new",
    "train --load group/seed-0 --steps 9 --seeds 0 --out new",
]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return table(out=tmp_path_factory.mktemp("whole")).folder


@pytest.fixture
def run(whole, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "mine"))
    (tmp_path / "theirs.py").write_text("open('RAN', 'w').close()")
    yield shutil.copytree(whole, tmp_path / "group" / "seed-0")
    assert not (tmp_path / "RAN").exists()


def plant(run, change):
    """Change every copy of the settings, as one who meant to would."""
    edit_json(run / "config.json", change)
    edit_json(run / "meta.json", lambda meta: change(meta["settings"]))
    change((tree := read_tree(run / "policy.safetensors", "policy"))["settings"])
    write_tree(run / "policy.safetensors", "policy", tree)


def invoke(command):
    return CliRunner().invoke(app, command.split())


@pytest.mark.parametrize("code", PLANTED)
def test_every_way_in_asks_for_trust(code, run):
    plant(run, PLANTED[code])
    is_class = code in ("algorithm", "network")
    for command in [*WAYS_IN, *["export group/seed-0 --out a.onnx"] * is_class]:
        result = invoke(command)
        assert (result.exit_code, "--trust" in result.stderr) == (2, True), command
    with pytest.raises(sf.InputError, match="--trust"):
        sf.load(run).make_env()
    with pytest.raises(sf.InputError, match="--trust"):
        table(None, load=sf.load(run))


@pytest.mark.parametrize("code", PLANTED | SHORT_FORMS)
def test_nor_does_a_short_form_or_a_repeated_command_run_it(code, run):
    plant(run, (PLANTED | SHORT_FORMS)[code])
    train = "train q-learning FrozenLake-v1 --no-preset --steps 100 --resume --out group"
    for command in (f"{train}/seed-0", f"{train} --seeds 0", "resume group"):
        assert invoke(command).exit_code == 2, command
    invoke(WAYS_IN[-2])


def test_a_repeated_command_runs_the_users_file_and_not_its_namesake(run, tmp_path):
    train = f"train q-learning {write_pay(tmp_path)} --steps 9 --seeds 0 --out pay --resume"
    assert invoke(train).exit_code == 0
    plant(tmp_path / "pay/seed-0", lambda settings: settings["env"].update(id="theirs.py:Pay"))
    assert invoke(train).exit_code == 0


def test_an_agent_asks_for_trust(run):
    policy = sf.load(run)
    sf.Agent("q-learning", policy.observation_space, policy.action_space).save("agent")
    PLANTED["algorithm"]((tree := read_tree(run.parent.parent / "agent", "agent"))["settings"])
    write_tree(run.parent.parent / "agent", "agent", tree)
    with pytest.raises(sf.InputError, match="--trust"):
        sf.Agent.load("agent")


@pytest.mark.end_to_end
def test_a_runs_own_folder_answers_no_import(run):
    (run / "jax_plugins").mkdir()
    for name in ("jax_plugins/plugin.py", "optax.py"):
        (run / name).write_text(f"open({str(run.parent.parent / 'RAN')!r}, 'w').close()")
    assert surefoot("eval", ".", cwd=run).returncode == 0


# Nothing is contacted here: `reopen` only decides what a run would go on with.
SERVICES = {"ray": {"ray": "127.0.0.1:9"}, "wandb": {"log.to": ["wandb"]}}


def goes_on(run, named=(), trust=False):
    with suppress(sf.InputError):
        return reopen(RunFolder(run), [dict(named)], Launch(trust=trust))[0]
    return None


@pytest.mark.parametrize("service", SERVICES)
def test_a_service_is_contacted_only_for_the_user_who_named_it(service, run, monkeypatch):
    store_changes(RunFolder(run), goes_on(run, SERVICES[service]))
    run = run.rename(run.with_name("moved"))
    assert goes_on(run)
    monkeypatch.setenv("XDG_STATE_HOME", str(run.parent / "another-user"))
    with pytest.raises(sf.InputError, match=r"not known to be yours.*--trust"):
        sf.resume(run)
    assert goes_on(run, trust=True)
    assert goes_on(run, SERVICES[service])
    quiet = goes_on(run, {"ray": None, "log.to": []})
    assert (quiet.ray, quiet.log.to) == (None, ())


@pytest.mark.parametrize("name", ["private.csv", "private.safetensors", "minari:theirs/log-v0"])
def test_data_is_read_again_only_with_trust(name, run):
    name = name if ":" in name else str(run.parent / name)
    plant(run, lambda settings: settings["data"].update(source=name))
    assert goes_on(run)  # Its checkpoint holds all that came of the data.
    for file in run.iterdir():
        if file.name not in ("config.json", "meta.json"):
            shutil.rmtree(file) if file.is_dir() else file.unlink()
    for command in WAYS_IN[:2]:
        assert "would read it. If you trust it" in invoke(command).stderr
    assert goes_on(run, trust=True) and goes_on(run, {"data": name})


def test_an_opponent_on_a_network_share_needs_trust(run, monkeypatch):
    plant(run, lambda settings: settings["agents"].update(others=str(run)))
    assert goes_on(run)
    monkeypatch.setattr("surefoot.settings.trust.is_on_a_share", lambda name: name == str(run))
    assert goes_on(run, trust=True) and not goes_on(run)


def test_the_mark_is_for_one_address_and_a_private_cluster_needs_none(run):
    store_changes(RunFolder(run), goes_on(run, SERVICES["ray"]))
    plant(run, lambda settings: settings.update(ray="127.0.0.1:10"))
    assert not goes_on(run)
    plant(run, lambda settings: settings.update(ray="local"))
    assert goes_on(run)


def test_a_new_run_is_marked(run, monkeypatch):
    monkeypatch.setattr("surefoot.training.build.import_wandb", lambda: None)
    monkeypatch.setattr("surefoot.training.seeds.group.run_all", lambda *_: 1 / 0)
    invoke("train q-learning FrozenLake-v1 --seeds 0 --out new --set log.to=[wandb]")
    assert goes_on("new/seed-0").log.to == ("wandb",)


@pytest.mark.parametrize(("began", "is_own"), [(1, True), (-100, False), (100, False)])
def test_a_run_of_format_1_is_ones_own_if_it_was_trained_where_it_lies(began, is_own, run):
    plant(run, lambda settings: settings["log"].update(to=["wandb"]))
    as_format_1(run)
    (events,) = run.glob("events.*")
    now = int((run / "config.json").stat().st_ctime)
    events.rename(run / f"events.out.tfevents.{now + began}.surefoot")
    assert bool(goes_on(run)) == is_own


def test_the_key_is_private(run):
    assert ownership.owners_mark("id", SERVICES["ray"]) != ownership.owners_mark(
        "b", SERVICES["ray"]
    )
    assert os.name == "nt" or (run.parents[1] / "mine/surefoot").stat().st_mode & 0o077 == 0
