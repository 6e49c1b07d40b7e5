import csv
import json
import shutil

import pytest
from typer.testing import CliRunner

import surefoot as sf
from surefoot.cli.main import app
from surefoot.runs.folder import RunFolder
from surefoot.runs.meta import update_record
from surefoot.tools.analysis import tables
from surefoot.tools.analysis.comparison import compare
from surefoot.tools.analysis.scores import Scoring
from surefoot.tools.analysis.wording import as_text
from tests.tools.analysis.logs import write_group, write_run


def command(*words):
    return CliRunner().invoke(app, ["compare", *map(str, words)])


def only_score(run, **options):
    return compare(run, Scoring(**options)).cells[0].scores[0]


@pytest.mark.parametrize(
    ("ours", "theirs", "probability", "verdict"),
    [
        ([6, 7, 8, 9, 10], [1, 2, 3, 4, 5], 1, "ppo is better"),
        ([1, 2, 3, 4, 5], [6, 7, 8, 9, 10], 0, "dqn is better"),
        ([2, 3, 4, 5, 6], [1, 2, 3, 4, 5], 0.68, "no clear difference"),
        ([7, 8, 9], [1, 2, 3], 1, "too few seeds to tell"),
        ([7], [1], 1, "too few seeds to tell"),
    ],
)
def test_the_verdict_follows_the_evidence(tmp_path, ours, theirs, probability, verdict):
    result = compare(
        [write_group(tmp_path / "a", ours), write_group(tmp_path / "b", theirs, name="dqn")]
    )
    assert result.pairs[0].probability.value == pytest.approx(probability)
    assert verdict in as_text(result)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 5),
        ({"best": True}, 105),
        ({"last": 2}, 3.5),
        ({"metric": "cost"}, 10),
        ({"metric": "entropy"}, 0.3),
    ],
)
def test_the_final_policy_is_scored_unless_told_otherwise(tmp_path, options, expected):
    assert only_score(write_run(tmp_path / "a", 5), **options).value == expected


def test_less_is_better_where_the_runs_or_the_user_say_so(tmp_path):
    for name, score in (("a2c", 1), ("ppo", 2)):
        write_run(tmp_path / name, score, name=name, eval={"metric": "cost", "mode": "min"})
    cases = [("cost", None, 1), ("reward", None, 0), ("reward", "min", 1), ("cost", "max", 0)]
    for metric, mode, chance in cases:
        assert compare(tmp_path, Scoring(metric=metric), mode).pairs[0].probability.value == chance


def test_envs_count_alike_whatever_their_scale(tmp_path):
    for name, small, large in (("a2c", 1, 0), ("ppo", 0, 1000)):
        write_group(tmp_path / f"{name}-small", [small] * 2, name=name, on="Small")
        write_group(tmp_path / f"{name}-large", [large] * 2, name=name, on="Large")
    result = compare(tmp_path)
    assert [method.iqm.value for method in result.methods] == [0.5, 0.5]
    assert result.pairs[0].probability.value == 0.5


def test_notes_tell_what_weakens_the_comparison(tmp_path):
    write_group(tmp_path / "a", [1, 2, 3], steps=500)
    write_run(tmp_path / "a/again", steps=500)
    write_run(tmp_path / "b", name="dqn", on="B-v0")
    for name in ("policy.safetensors", "evals.csv"):
        (tmp_path / "a/seed-2" / name).unlink()
    notes = "\n".join(compare(tmp_path).notes)
    for words in ("seed-2 has no score", "same seed", "at step 40 of 500", "no runs on B-v0"):
        assert words in notes


def test_runs_of_one_seed_are_too_few_for_a_verdict(tmp_path):
    for score in range(6, 11):
        write_run(tmp_path / f"a/{score}", score, seed=0)
    result = compare([tmp_path / "a", write_group(tmp_path / "b", range(5), name="dqn")])
    assert (result.pairs[0].seeds, result.pairs[0].winner) == (1, None)


def test_a_run_that_diverged_is_noted(tmp_path):
    write_group(tmp_path, [1, 2, 3])
    update_record(RunFolder(tmp_path / "seed-1"), status="diverged", stopped_at=45)
    assert any("diverged in 1 of 3 runs" in note for note in compare(tmp_path).notes)


def test_the_command_writes_each_table(tmp_path):
    runs = write_group(tmp_path / "a", [1, 3]), write_group(tmp_path / "b", [-4], name="dqn")
    files = [tmp_path / f"table.{kind}" for kind in ("csv", "md", "tex")]
    data = json.loads(command(*runs, "--json", *(f"--out={file}" for file in files)).stdout)
    assert [(group["name"], group["iqm"]) for group in data["groups"]] == [("ppo", 2), ("dqn", -4)]
    as_csv, markdown, latex = (file.read_text("utf-8").splitlines() for file in files)
    assert as_csv[1:] == ["A-v0,ppo,2.0,1.0,2", "A-v0,dqn,-4.0,,1"]
    assert markdown[2] == "| A-v0 | 2.0 ± 1.0 (2) | -4 (1) |"
    assert r"A-v0 & 2.0 $\pm$ 1.0 (2) & $-$4 (1) \\" in latex


def test_users_text_stays_text_in_the_tables(tmp_path):
    result = compare({"=1+1;@x": write_run(tmp_path / "a", on="<b>|\\x_&\n%")})
    row = next(csv.DictReader(tables.as_csv(result).splitlines()))
    assert row["algorithm"] == "'=1+1;'@x"
    assert r"| &lt;b&gt;\|\\x\_&amp; % |" in tables.as_markdown(result)
    escaped = r"\textless{}b\textgreater{}\textbar{}\textbackslash{}x\_\& \% &"
    assert escaped in tables.as_latex(result)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "table.doc"], ".html, .csv, .md, .tex"),
        (["--metric", "cots"], "eval.cost"),
        (["--mode", "most"], "max or min"),
        (["--last", "5", "--best"], "cannot go with"),
    ],
)
def test_bad_flags_exit_with_2(tmp_path, flags, message):
    result = command(write_run(tmp_path / "a"), *flags)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_policy_without_a_row_of_its_own_is_evaluated(tmp_path):
    path, options = tmp_path / "run", {"max_episode_steps": 20, "eval": {"episodes": 3}}
    run = sf.train("q-learning", "CliffWalking-v1", 300, out=path, progress=False, **options)
    assert only_score(path).source == "evals.csv"
    fresh = json.loads(command(path, "--episodes", 2, "--json").stdout)["groups"][0]["runs"][0]
    assert (fresh["from"], fresh["score"]) == ("evaluation", run.evals[-1]["mean"])
    assert only_score(path, metric="length").value == 20
    shutil.copy(write_run(tmp_path / "other", 99) / "evals.csv", path)
    assert only_score(path).value == sf.evaluate(run.policy, episodes=3).mean


def test_a_copy_of_a_run_is_not_another_seed(tmp_path):
    for number in range(5):
        write_run(tmp_path / f"a/copy-{number}", 9)
    result = compare([tmp_path / "a", write_group(tmp_path / "b", [1, 2, 3, 4, 5], name="dqn")])
    assert (result.pairs[0].seeds, result.pairs[0].winner) == (1, None)


def test_a_lead_that_luck_gives_among_many_pairs_is_no_verdict(tmp_path):
    write_group(tmp_path / "g0", [6, 7, 8, 9, 10], name="g0")
    for number in range(1, 6):
        write_group(tmp_path / f"g{number}", [1, 2, 3, 4, 5], name=f"g{number}")
    assert compare([tmp_path / "g0", tmp_path / "g1"]).pairs[0].winner == "g0"
    result = compare(tmp_path)
    assert result.pairs[0].p_value == pytest.approx(2 / 252, abs=0.002)
    assert not any(pair.winner for pair in result.pairs)
    assert "luck could explain it" in as_text(result)


def test_a_limited_measure_is_better_lower_and_a_broken_limit_is_noted(tmp_path):
    result = compare(write_group(tmp_path, [1, 9], limits={"cost": 5}), Scoring(metric="cost"))
    assert result.mode == "min"
    assert any("break their limits, in 1 of 2" in note for note in result.notes)
