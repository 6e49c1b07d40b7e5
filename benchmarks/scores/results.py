"""Each score row's results file, and the table and the picture that are made from those files."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks import records
from benchmarks.scores.rows import GENERAL, Row

FOLDER = records.RESULTS / "scores"
CURVE_POINTS = 40
_HEADER = ("Env", "Algorithm", "Steps", "Score", "Over seeds", "Each seed", "Minutes a seed")


def file_of(row: Row) -> Path:
    """The row's results file, in its algorithm's folder."""
    folder = FOLDER / GENERAL if row.variant == GENERAL else FOLDER
    return folder / row.algorithm / f"{row.name.removeprefix(f'{row.algorithm}-')}.json"


def _commands(row: Row) -> dict[str, str]:
    return {"train": " ".join(row.train_arguments), "eval": " ".join(row.eval_arguments)}


def read_seeds(row: Row) -> dict[int, dict[str, Any]]:
    """The recorded results by seed. Those of other commands than the row's do not count."""
    record = records.read(file_of(row))
    if record.get("commands") != _commands(row):
        return {}
    return {int(seed): result for seed, result in record["seeds"].items()}


def write_seeds(row: Row, seeds: dict[int, dict[str, Any]]) -> None:
    record = {"commands": _commands(row), "seeds": dict(sorted(seeds.items()))}
    records.write(file_of(row), record)


def thin_curve(episodes: Sequence[dict[str, str]], steps: int) -> dict[str, list[float]]:
    """The mean training return in each of a few equal stretches of the run."""
    stretches = defaultdict(list)
    for episode in episodes:
        stretch = min(math.ceil(int(episode["step"]) * CURVE_POINTS / steps), CURVE_POINTS)
        stretches[stretch * steps // CURVE_POINTS].append(float(episode["reward"]))
    ends = sorted(stretches)
    return {"steps": ends, "returns": [float(f"{mean(stretches[end]):.4g}") for end in ends]}


def table(rows: Sequence[Row]) -> str:
    return records.markdown_table(_HEADER, map(_cells, rows))


def _cells(row: Row) -> list[str]:
    task = f"{row.env} ({row.variant})" if row.variant else row.env
    cells = [task, row.algorithm, row.length if row.is_timed else f"{row.length:,}"]
    results = read_seeds(row).values()
    if not results:
        return [*cells, "", "not run", "", ""]
    scores = [result["score"] for result in results]
    seeds = f"{row.summary.__name__} of {len(scores)}" if len(scores) > 1 else "one seed"
    if len(scores) < row.n_seeds:
        seeds += f" ({row.n_seeds - len(scores)} more to run)"
    minutes = mean(result["seconds"] for result in results) / 60
    each = "; ".join(map(_number, scores))
    return [*cells, _number(row.summary(scores)), seeds, each, f"{minutes:.1f}"]


def _number(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 1000 else f"{score:.4g}"


def plot(rows: Sequence[Row], file: Path) -> None:
    """Draw a panel for each row that has results, with a line for each seed."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter
    from PIL import Image

    recorded = [(row, seeds) for row in rows if (seeds := read_seeds(row))]
    columns = min(math.ceil(math.sqrt(len(recorded))), 6)  # More, and the titles are unreadable.
    lines = math.ceil(len(recorded) / columns)
    figure = Figure(figsize=(3.6 * columns, 2.6 * lines), layout="constrained")
    for index, (row, seeds) in enumerate(recorded, start=1):
        axes = figure.add_subplot(lines, columns, index)
        for result in seeds.values():
            axes.plot(result["curve"]["steps"], result["curve"]["returns"], linewidth=1)
        axes.set_title(row.name, fontsize=11)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel("Steps")
    figure.supylabel("Training return")
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=min(150, 1500 / figure.get_figwidth()))
    if file.suffix == ".png":  # A palette makes it much smaller.
        Image.open(file).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(file)
