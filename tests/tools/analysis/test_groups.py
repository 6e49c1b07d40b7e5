import pytest

from surefoot.core.errors import InputError
from surefoot.tools.analysis.groups import find_groups
from tests.tools.analysis.logs import write_group, write_run


def outline(runs):
    return [(group.label, group.env, len(group.runs)) for group in find_groups(runs)]


def test_runs_group_by_algorithm_and_env_however_they_are_named(tmp_path):
    for name in ("dqn", "ppo"):
        for env in ("A-v0", "B-v0"):
            write_group(tmp_path / f"{name}-{env}", [1, 2], name=name, on=env)
    expected = [("dqn", "A-v0", 2), ("dqn", "B-v0", 2), ("ppo", "A-v0", 2), ("ppo", "B-v0", 2)]
    assert outline(tmp_path) == expected
    assert outline(sorted(tmp_path.glob("*"))) == expected
    assert outline(sorted(tmp_path.glob("*/*"))) == expected
    assert outline([tmp_path, tmp_path]) == expected


def test_two_folders_with_equal_settings_stay_apart(tmp_path):
    folders = [write_group(tmp_path / name / "runs", [1, 2]) for name in ("before", "after")]
    assert outline(folders) == [("ppo (before/runs)", "A-v0", 2), ("ppo (after/runs)", "A-v0", 2)]


def test_other_settings_in_one_folder_are_not_pooled(tmp_path):
    write_run(tmp_path / "a", algorithm={"gamma": 0.9})
    write_run(tmp_path / "b", algorithm={"gamma": 0.9}, seed=1, checkpoint={"keep": 7})
    write_run(tmp_path / "c", algorithm={"gamma": 0.5})
    assert outline(tmp_path) == [("ppo (gamma=0.9)", "A-v0", 2), ("ppo (gamma=0.5)", "A-v0", 1)]


def test_a_mapping_gives_the_labels(tmp_path):
    runs = [write_run(tmp_path / name, name=name) for name in ("ppo", "dqn")]
    assert outline({"mine": runs}) == [("mine", "A-v0", 2)]


def test_seeds_come_in_order_and_a_settings_file_is_no_run(tmp_path):
    write_group(tmp_path, range(11))
    (tmp_path / "config.json").write_text("{}")
    assert [run.config["seed"] for run in find_groups(tmp_path)[0].runs] == list(range(11))


def test_what_names_no_run_is_refused(tmp_path):
    cases = [
        (tmp_path, "holds no run"),
        (tmp_path / "x", "not exist"),
        ([], "No run"),
        (3, "not a"),
    ]
    for runs, message in cases:
        with pytest.raises(InputError, match=message):
            find_groups(runs)
