"""Figures for a paper, and the reference scores that they are normalised by."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import surefoot as sf
from surefoot.cli.main import app
from surefoot.tools.analysis import statistics
from surefoot.tools.analysis.figures import draw_comparison
from surefoot.tools.analysis.references import find_references
from tests.tools.analysis.logs import write_group, write_run

REFERENCE = {"A": (0, 10), "B-v0": (-100, 100)}


@pytest.fixture
def runs(tmp_path):
    """Normalised, the scores are 0.1 to 0.5 on one env, and 0.6 to 0.9 and 5 on the other."""
    write_group(tmp_path / "runs/a", [1, 2, 3, 4, 5])
    write_group(tmp_path / "runs/b", [20, 40, 60, 80, 900], on="B-v0")
    return tmp_path / "runs"


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_the_figure_shows_the_iqm_and_the_profile_of_normalised_scores(runs):
    result = sf.compare(runs, reference=REFERENCE)
    iqm = result.methods[0].iqm
    assert iqm.value == pytest.approx(np.mean([0.3, 0.4, 0.5, 0.6, 0.7, 0.8]))
    iqms, profiles = draw_comparison(result).axes
    assert tuple(iqms.patches[0].get_bbox().intervalx) == pytest.approx((iqm.low, iqm.high))
    x, y = profiles.lines[0].get_data()
    assert x[1:-1] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 5])
    assert y == pytest.approx([1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0, 0])


def test_the_profiles_band_is_scipys_bootstrap_within_each_env():
    strata = [np.arange(12.0), np.arange(4.0, 24)]
    expected = stats.bootstrap(
        strata,
        lambda a, b, axis: ((a > 8).mean(axis) + (b > 8).mean(axis)) / 2,
        method="percentile",
        random_state=0,
    ).confidence_interval
    found = np.ravel(statistics.performance_profile(strata, np.array([8])))
    assert found == pytest.approx([(3 / 12 + 15 / 20) / 2, *expected], abs=0.02)


def test_more_seeds_on_an_easy_env_do_not_raise_the_iqm():
    assert statistics.estimate_iqm([np.zeros(5), np.ones(20)]).value == pytest.approx(0.5)


def test_the_efficiency_curve_is_the_iqm_at_each_step_up_to_the_shortest_run(runs, caplog):
    (axes,) = sf.plot(runs, metric="eval", reference=REFERENCE).axes
    # Halfway, every score is 100 more: 1.1 to 1.4 and 5.5 on one env, and 10.1 up on the other.
    halfway = np.mean([1.3, 1.4, 5.5, 10.1, 10.2, 10.3])
    np.testing.assert_allclose(axes.lines[0].get_data(), [[20, 40], [halfway, 0.55]])
    assert len(axes.collections) == 1
    write_run(runs / "a/seed-5", seed=5, rewards=(1, 2, 3), steps=40)
    (axes,) = sf.plot(runs, reference=REFERENCE).axes
    assert axes.lines[0].get_xdata()[-1] == 30
    assert "shortest run" in caplog.text


def test_too_few_seeds_get_no_interval(runs):
    write_group(runs / "c", [1, 2, 3, 4, 5], name="dqn")
    for copy in range(5):
        write_run(runs / f"d/{copy}", copy, seed=copy % 2, name="dqn", on="B-v0")
    compared = draw_comparison(sf.compare(runs, reference=REFERENCE))
    plotted = sf.plot(runs, reference=REFERENCE)
    for figure in (compared, plotted):
        assert legend(figure) == ["ppo: 5 seeds, 95% CI", "dqn: 2 seeds, too few for an interval"]
        assert len(figure.axes[-1].collections) == 1
    assert len(compared.axes[0].patches) == 1


@pytest.mark.parametrize("draw", [sf.compare, sf.plot])
def test_a_missing_env_or_reference_is_refused(draw, runs, tmp_path):
    with pytest.raises(sf.InputError, match="none for B-v0"):
        draw(runs, reference={"A": (0, 1), "B-v1": (0, 1)}, out=tmp_path / "a.pdf")
    write_group(runs / "c", [1, 2, 3, 4, 5], name="dqn")
    with pytest.raises(sf.InputError, match="dqn has no results on B-v0"):
        draw(runs, reference=REFERENCE, out=tmp_path / "a.pdf")
    assert not (tmp_path / "a.pdf").exists()


def test_references_of_a_cost_need_the_mode_that_fits(runs):
    costs = {"A": (10, 0), "B": (100, -100)}
    with pytest.raises(sf.InputError, match="--mode max"):
        sf.compare(runs, reference=costs)
    assert sf.compare(runs, reference=costs, mode="min").methods[0].iqm.value == pytest.approx(0.45)


def test_the_commands_write_pdf_and_svg(runs, tmp_path):
    (scores := tmp_path / "scores.csv").write_text("env,low,high\nA,0,10\nB,-100,100\n")
    pdf, svg = tmp_path / "a.pdf", tmp_path / "a.svg"
    given = [str(runs), "--reference", str(scores), "--json", "--quiet", "--out"]
    printed = json.loads(CliRunner().invoke(app, ["compare", *given, str(pdf)]).stdout)
    assert printed["reference"] == {"A-v0": [0, 10], "B-v0": [-100, 100]}
    assert pdf.read_bytes().startswith(b"%PDF") and b"/Type3" not in pdf.read_bytes()
    CliRunner().invoke(app, ["plot", *given, str(svg)])
    assert "Interquartile mean on 2 envs" in svg.read_text("utf-8")


@pytest.mark.parametrize(
    "text",
    [
        "env,low,high\nALE/MsPacman-v5,307.3,6951.6\nMsPacman,0,1\n",
        'Atari\n\nGame,Random score,Human\nMs. Pac-Man,307.3,"6,951.6"\nPong,,\n',
        "task;Max;notes;Min\r\nms_pacman;6.951,6;x;307,3\r\n",
    ],
)
def test_a_file_is_read_as_people_save_it(text, tmp_path):
    (file := tmp_path / "scores.csv").write_text(text, "utf-8-sig")
    assert find_references(file, ["ALE/MsPacman-v5"]) == {"ALE/MsPacman-v5": (307.3, 6951.6)}


def test_a_dataframe_serves():
    frame = pd.DataFrame({"random": [1], "expert": [2]}, pd.Index(["pong"], name="game"))
    assert find_references(frame, ["PongNoFrameskip-v4"]) == {"PongNoFrameskip-v4": (1, 2)}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A,0,1\nB,0,1\n", "names its columns"),
        ("env,low\nA,0\n", "high, human"),
        ("env,random,human,best\nA,0,1,2\n", "human and best"),
        ("env,low,high\nA,0,1\nA,0,2\n", "several"),
        ("env,low,high\nA,1,1\n", "two different numbers"),
        ("env,low,high\nA,,1\n", "two different numbers"),
        ("env,low,high\nA,0,1\nB,1,0\n", "the lower on others"),
        ("env,low,high\nA,0,lots\n", "row 2 has 'lots'"),
    ],
)
def test_a_doubtful_file_is_refused(text, words, tmp_path):
    (file := tmp_path / "scores.csv").write_text(text)
    with pytest.raises(sf.InputError, match=words):
        find_references(file, ["A-v0", "B-v0"])
