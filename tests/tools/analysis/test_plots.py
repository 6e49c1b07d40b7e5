import subprocess
import sys

import numpy as np
import pytest

from surefoot.core.errors import InputError
from surefoot.tools.analysis.plots import plot
from tests.tools.analysis.logs import write_group, write_run


def points(line):
    return [tuple(point) for point in line.get_xydata()]


def test_one_run_shows_raw_and_smoothed_values(tmp_path):
    raw, smoothed = plot(write_run(tmp_path / "a"), window=2).axes[0].lines
    assert points(raw) == [(10, 1), (20, 2), (30, 3), (40, 4)]
    assert points(smoothed) == [(10, 1), (20, 1.5), (30, 2.5), (40, 3.5)]


@pytest.mark.parametrize(
    ("metric", "x", "expected"),
    [
        ("entropy", "episodes", [(2, 0.7), (4, 0.3)]),
        ("eval", "seconds", [(1, 101), (2, 1)]),
        ("eval.cost", "steps", [(20, 0), (40, 2)]),
    ],
)
def test_any_statistic_goes_against_any_axis(tmp_path, metric, x, expected):
    assert points(plot(write_run(tmp_path / "a"), metric=metric, x=x).axes[0].lines[0]) == expected


def test_seeds_become_a_band_that_ends_with_the_shortest(tmp_path):
    write_run(tmp_path / "a", rewards=[0, 0], steps=99)
    write_run(tmp_path / "b", rewards=[2, 2, 6], steps=99, seed=1)
    axes = plot(tmp_path).axes[0]
    beyond, mean = axes.lines
    assert (points(mean), points(beyond)) == ([(10, 1), (20, 1)], [(20, 1), (30, 6)])
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(13.706, 1e-4)


def test_runs_in_progress_are_drawn_as_far_as_they_go(tmp_path):
    write_group(tmp_path, [1, 2])
    with (tmp_path / "seed-0/episodes.csv").open("a") as log:
        log.write("50,5,7")
    for log in (tmp_path / "seed-1").glob("*.csv"):
        log.unlink()
    assert points(plot(tmp_path).axes[0].lines[0])[-1] == (40, 4)
    assert not plot(tmp_path / "seed-1").axes[0].lines


@pytest.mark.parametrize("count", [50_000, pytest.param(10**6, marks=pytest.mark.exhaustive)])
def test_a_long_run_makes_a_small_file(tmp_path, count):
    run = write_run(tmp_path / "a", rewards=np.arange(count) % 7)
    figure = plot(run, out=tmp_path / "a.svg")
    assert (tmp_path / "a.svg").stat().st_size < 500_000
    assert points(figure.axes[0].lines[1])[-1] == pytest.approx((10 * count, 3), abs=0.01)


@pytest.mark.parametrize(("kind", "start"), [("png", b"\x89PNG"), ("PDF", b"%PDF")])
def test_labels_stay_text_in_each_kind_of_file(tmp_path, kind, start):
    odd, out = r"_a $\nosuch$", tmp_path / "new" / f"plot.{kind}"
    figure = plot({odd: write_run(tmp_path / "a", on=odd)}, title=odd, out=out)
    assert out.read_bytes().startswith(start)
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == [odd]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "entrpy"}, "These were: reward, .*entropy, .*eval.cost"),
        ({"metric": []}, "at least one"),
        ({"x": "days"}, "steps, episodes, seconds"),
        ({"window": 0}, "1 or more"),
        ({"out": "plot.doc"}, r"\.png, \.svg, \.pdf"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        plot(write_run(tmp_path / "a"), **options)


def test_the_commands_need_neither_jax_nor_pyplot(tmp_path):
    write_group(tmp_path / "runs", [1, 2])
    script = """
import sys
from surefoot.cli.main import app
app(["plot", "runs", "--out", "a.png"], standalone_mode=False)
app(["compare", "runs", "--out", "a.html"], standalone_mode=False)
assert not {"jax", "matplotlib.pyplot"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert {file.name for file in tmp_path.iterdir()} == {"runs", "a.png", "a.html"}


def test_forty_groups_leave_room_for_the_curves_and_can_be_told_apart(tmp_path):
    for number in range(40):
        write_run(tmp_path / f"{number}", algorithm={"gamma": number / 100})
    figure = plot(tmp_path, window=1)
    figure.draw_without_rendering()
    (axes,), (legend,) = figure.axes, figure.legends
    box = legend.get_window_extent()
    assert figure.bbox.contains(box.x0, box.y0) and figure.bbox.contains(box.x1, box.y1)
    assert box.y1 <= axes.get_tightbbox().y0
    assert axes.bbox.height / figure.dpi > 3
    assert len(legend.get_texts()) == len({line.get_color() for line in axes.lines}) == 40


def test_a_users_text_stays_text_and_leaves_room(tmp_path):
    from xml.dom import minidom

    odd = "$\\bad{ \x1b[2J\udce9" + "long" * 99
    runs = {odd: write_run(tmp_path / "a", on="\x00$x^$")}
    (axes,) = plot(runs, x="Steps", out=tmp_path / "a.svg").axes
    assert minidom.parse(str(tmp_path / "a.svg"))
    assert axes.get_legend().get_texts()[0].get_text().startswith("$\\bad{  [2J long")
    assert axes.get_position().width > 0.7


def test_a_baseline_from_the_validation_period_is_not_drawn_beside_training(tmp_path):
    run = write_run(tmp_path / "a", eval={"env_kwargs": {"weeks": [60, 80]}})
    header = "step,mean,median,std,min,max,episodes,baseline_mean"
    (run / "evals.csv").write_text(f"{header}\n40,7,7,0,7,7,10,9\n")

    def has_baseline(metric):
        return any(
            list(line.get_ydata()) == [9, 9] for line in plot(run, metric=metric).axes[0].lines
        )

    assert has_baseline("eval") and not has_baseline("reward")
