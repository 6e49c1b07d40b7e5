"""Trials on Ray. Only the scenarios start a cluster."""

import shutil
from importlib.util import find_spec

import pytest

import surefoot as sf
from surefoot.rollout.trials.ray import folders
from surefoot.rollout.trials.ray.cluster import Cluster
from surefoot.rollout.trials.ray.folders import HomeFolder, NodeFolder, list_files
from surefoot.rollout.workers.ray.cluster import private_folder, private_variables
from surefoot.runs import atomic
from surefoot.runs.folder import RunFolder
from surefoot.settings.resolving import resolve
from surefoot.training.trials.cluster import cluster_for
from tests.rollout.workers.test_ray import scenario
from tests.support import Corridor, assert_same_runs, stop_after, train

needs_ray = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")


@needs_ray
@pytest.mark.parametrize(
    "name",
    [
        pytest.param("three_nodes", marks=pytest.mark.end_to_end),
        pytest.param("stops", marks=pytest.mark.exhaustive),
        pytest.param("failures", marks=pytest.mark.exhaustive),
    ],
)
def test_scenario(name, tmp_path):
    folder = private_folder()
    try:
        with scenario(name, tmp_path, private_variables(folder), "trials") as process:
            assert process.wait(1500) == 0
    finally:
        shutil.rmtree(folder)


def lake(out, **settings):
    settings |= {"checkpoint.every": 50, "eval": {"every": 100, "episodes": 1}}
    return train("q-learning", "FrozenLake-v1", 300, out=out, resume=True, **settings)


@pytest.fixture
def trained_on_a_node(tmp_path, monkeypatch, request):
    """A run that was begun or planned at home, and has gone on elsewhere; and its snapshot."""
    monkeypatch.setattr(folders, "_CHUNK_BYTES", 500)
    monkeypatch.setattr("surefoot.training.session.storage.save_curve", lambda *_: None)
    lake(tmp_path / "home", on_episode=stop_after(3))
    if getattr(request, "param", None) == "planned":
        for name in list_files(RunFolder(tmp_path / "home")).keys() - {"config.json", "meta.json"}:
            (tmp_path / "home" / name).unlink()
    node = NodeFolder(tmp_path / "node/run")
    home = HomeFolder(
        RunFolder(tmp_path / "home"), lambda name, *given: getattr(node, name)(*given)
    )
    home.send()
    home.on_node = list_files(node.run)
    lake(node.run.root, on_episode=stop_after(20))
    return home, node, node.snapshot(has_ended=False)


def contents(folder):
    return {name: (folder / name).read_bytes() for name in list_files(RunFolder(folder))}


def test_a_snapshot_comes_home_whole_though_the_run_has_since_dropped_its_checkpoints(
    trained_on_a_node, tmp_path
):
    home, node, snapshot = trained_on_a_node
    expected = contents(node.run.root)
    assert node.snapshot(has_ended=False) is None
    lake(node.run.root)
    home.fetch(snapshot)
    assert contents(tmp_path / "home") == expected


def test_a_node_that_is_lost_halfway_changes_no_file(trained_on_a_node, tmp_path):
    home, node, snapshot = trained_on_a_node
    before, read = contents(tmp_path / "home"), node.read
    node.read = lambda name, offset: 1 / 0 if name.startswith("logs/") else read(name, offset)
    with pytest.raises(ZeroDivisionError):
        home.fetch(snapshot)
    assert contents(tmp_path / "home") == before
    assert not list(tmp_path.glob("home/**/*.tmp"))


@pytest.mark.parametrize("trained_on_a_node", ["begun", "planned"], indirect=True)
def test_a_kill_after_any_one_file_leaves_a_run_that_resumes_exactly(
    trained_on_a_node, tmp_path, monkeypatch
):
    def copy_as_if_killed(_):
        states.append(shutil.copytree(tmp_path / "home", tmp_path / f"killed-{len(states)}"))

    home, node, _ = trained_on_a_node
    lake(node.run.root)
    states = []
    with monkeypatch.context() as patch:
        patch.setattr(atomic, "_sync_folder", copy_as_if_killed)
        home.fetch(node.snapshot(has_ended=True))
    assert len(states) > 10
    for state in states:
        lake(state)
        assert_same_runs(state, node.run.root)


def test_a_log_that_the_user_edits_meanwhile_is_kept(trained_on_a_node, tmp_path):
    home, _, snapshot = trained_on_a_node
    (tmp_path / "home/episodes.csv").write_text("mine")
    home.fetch(snapshot)
    assert [file.read_text() for file in tmp_path.glob("home/*.edited-*")] == ["mine"]


def settings(**given):
    return resolve("ppo", "CartPole-v1", [{"ray": "127.0.0.1:9"} | given]).settings


def test_with_workers_the_cluster_is_for_those():
    assert cluster_for([settings()]) and cluster_for([settings(workers=0)])
    assert cluster_for([settings(workers=2)]) is None
    assert cluster_for([settings(ray=None)]) is None


def test_as_many_run_at_once_as_each_nodes_cpus_and_memory_hold():
    cluster = Cluster(settings(**{"parallel.ray_cpus": 2}), {})
    cluster._nodes = [(8, 100), (8, 20), (1, 100)]
    assert cluster.make_room(10) == 4 + 2 + 0
    assert cluster.reservation == {"num_cpus": 2, "memory": 10}
    assert cluster.make_room(500) == 2
    assert cluster.reservation["memory"] == 100


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"max_calls": 50_000}, "max_calls"),
        ({"device": "gpu"}, "only the nodes' CPUs"),
        ({"callback": print}, "a callback"),
        pytest.param({"ray": "nonsense"}, "Cannot join", marks=needs_ray),
    ],
)
def test_what_cannot_run_there_is_refused_before_any_folder_is_made(given, reason, tmp_path):
    with pytest.raises(sf.InputError, match=reason):
        sf.sweep("ppo", Corridor, seeds=[0, 1], out=tmp_path / "out", **{"ray": "local"} | given)
    assert not (tmp_path / "out").exists()


def test_a_search_does_not_copy_what_may_be_a_device(tmp_path):
    pytest.importorskip("optuna")
    with pytest.raises(sf.InputError, match="may be a real device"):
        sf.tune("dqn", Corridor(), ray="local", out=tmp_path / "out")
