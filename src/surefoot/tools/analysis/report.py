"""A comparison as one HTML page."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from surefoot.core.config.merging import flatten
from surefoot.core.processes.shell import command_line
from surefoot.core.redaction import HIDDEN, redacted, redacted_command
from surefoot.runs.logs.limits import latest_standings
from surefoot.runs.tensor_file import read_outline
from surefoot.tools.analysis import wording
from surefoot.tools.analysis.comparison import Cell, Comparison
from surefoot.tools.analysis.curves import locate, read_curve
from surefoot.tools.analysis.groups import LoggedRun, differing_settings, show_setting
from surefoot.tools.analysis.markup import data_url, note, page, section, table, tag
from surefoot.tools.analysis.scores import Score

_MET = {True: "yes", False: "no", None: "never reported"}
_VIDEO_TYPES = {".mp4": "video/mp4", ".gif": "image/gif"}
_MOST_VIDEO_BYTES = 15 * 10**6  # In all, so that the page can still be mailed.
_CONFIG_RUNS_CODE = (
    "--config runs any code that its file names, and contacts any Ray cluster or service in it, "
    "without asking for --trust. Read someone else's config.json before you train from it."
)


def as_html(comparison: Comparison) -> str:
    """The whole page."""
    labels = " vs ".join(method.label for method in comparison.methods)
    title = f"{labels} on {', '.join(comparison.envs)}"
    cells = comparison.cells
    body = [
        *summary(comparison),
        *section("Curves", _curves(comparison)),
        *paper_table(comparison),
        *section("Limits", [_limits(cells)]),
        *section("Settings that differ", [_settings(cells)]),
        *section("Videos", _videos(cells)),
        *section("Runs", [_runs(cells), note(_CONFIG_RUNS_CODE)]),
        *section("Versions", [_versions(cells)]),
    ]
    return page(title, body)


def summary(comparison: Comparison) -> list[str]:
    """The scores and the verdicts."""
    return [
        tag("p", wording.headline(comparison)),
        *map(note, comparison.notes),
        table(wording.iqm_rows(comparison)),
        table(wording.pair_rows(comparison)),
        tag("small", "IQM: interquartile mean. Intervals: a bootstrap over seeds within envs."),
    ]


def paper_table(comparison: Comparison) -> list[str]:
    """The table of each method on each env."""
    return section("Mean ± standard error (seeds)", [table(wording.paper_rows(comparison))])


def _curves(comparison: Comparison) -> Iterator[str]:
    from surefoot.tools.analysis.plots import draw  # It brings matplotlib.

    groups, metric = [cell.group for cell in comparison.cells], comparison.scoring.metric
    runs = [run for group in groups for run in group.runs]
    metric = metric if any(locate(run, metric) for run in runs) else "reward"
    metrics, evaluated = [metric], "eval" if metric == "reward" else f"eval.{metric}"
    if any(read_curve(run, evaluated, "steps") for run in runs):
        metrics.append(evaluated)
    picture = data_url(draw(groups, metrics).to_bytes("svg"), "image/svg+xml")
    yield tag("img", src=picture, alt=f"Learning curves of {metric} against steps")


def _limits(cells: list[Cell]) -> str:
    rows = [["Group", "Seed", "Measure", "At the end", "Limit", "Met"]]
    for cell in cells:
        for run in (run for run in cell.group.runs if run.config.get("limits")):
            tables = {name: run.table(name) for name in ("evals", "episodes")}
            file = run.folder and run.folder.policy_file
            info_keys = read_outline(file, "policy")["info_keys"] if file and file.is_file() else ()
            for own in latest_standings(run.config, tables, info_keys):
                figures = f"{own.mean:.4g}", f"{own.limit:g}", _MET[own.is_met]
                rows.append([str(cell.group), str(run.config.get("seed")), own.key, *figures])
    return table(rows)


def _settings(cells: list[Cell]) -> str:
    differing = differing_settings([run for cell in cells for run in cell.group.runs])
    settings = [[run.settings for run in cell.group.runs] for cell in cells]

    def values(key: str, seeds: list[dict[str, object]]) -> str:
        return ", ".join(dict.fromkeys(show_setting(key, own[key]) for own in seeds if key in own))

    rows = [[key, *(values(key, seeds) for seeds in settings)] for key in differing]
    return table([["Setting", *(str(cell.group) for cell in cells)], *rows]) or tag("p", "None.")


def _videos(cells: list[Cell]) -> Iterator[str]:
    """Each group's median run among those with a video: the best would mislead."""
    room = _MOST_VIDEO_BYTES
    for cell in cells:
        ranked = sorted(cell.scores, key=lambda score: score.value)
        if not (filmed := [(s, file) for s in ranked if (file := _latest_video(s.run))]):
            continue
        score, file = filmed[len(filmed) // 2]
        caption = f"{cell.group}, seed {score.run.config.get('seed')}: {file.name}"
        if file.stat().st_size > room:
            yield tag("p", f"{caption} is too large for this page. It is {file}.")
            continue
        room -= file.stat().st_size
        source = data_url(file.read_bytes(), _VIDEO_TYPES[file.suffix])
        if file.suffix == ".gif":
            player = tag("img", src=source, alt=caption)
        else:
            player = tag("video", src=source, controls="", loop="", muted="")
        yield tag("figure", player, tag("figcaption", caption))


def _latest_video(run: LoggedRun) -> Path | None:
    for pattern in ("eval-*", "episode-*"):
        found = (run.folder.path / "videos").glob(pattern) if run.folder else ()
        # A link could put any of the sender's files into the page.
        videos = [f for f in found if f.suffix in _VIDEO_TYPES and not f.is_symlink()]
        if videos := [f for f in videos if re.fullmatch(r"\w+-\d+", f.stem)]:
            return max(videos, key=lambda file: (len(file.stem), file.name))
    return None


def _runs(cells: list[Cell]) -> str:
    rows = [
        [str(cell.group), str(score.run.config.get("seed")), *_run_facts(score)]
        for cell in cells
        for score in cell.scores
    ]
    return table([["Group", "Seed", "Step", "Score", "Settings", "To repeat it"], *rows])


def _run_facts(score: Score) -> list[str]:
    run = score.run
    config = redacted(run.config)
    settings = data_url(json.dumps(config, indent=2).encode(), "application/json")
    link = tag("a", "config.json", href=settings, download="config.json")
    command = command_line("surefoot", "train", "--config", Path(run.name) / "config.json")
    how = [tag("code", command)]
    if HIDDEN in json.dumps(config):
        how.append(tag("small", f" Secrets are {HIDDEN} in this page's copy of its settings."))
    if run.settings.get("env.id") is None:
        how.append(tag("small", " Its env was a Python object: name that again."))
    if run.folder and run.folder.start_file.exists():
        how.append(tag("small", " It began from another policy: give that again with --load."))
    if run.folder and (started := run.folder.read_meta().get("command")):
        words = [
            Path(str(started[0])).name,
            *redacted_command([*map(str, started[1:])], run.config),
        ]
        how.append(tag("div", tag("small", "Started by ", tag("code", command_line(*words)))))
    return [f"{score.step:,}", wording.number(score.value), link, tag("div", *how)]


def _versions(cells: list[Cell]) -> str:
    """A row for each package and piece of hardware, which says who had what if they differ."""
    users: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for cell in cells:
        for run in cell.group.runs:
            meta = run.folder.read_meta() if run.folder else {}
            own = {"git commit": meta.get("git_commit"), **meta.get("versions", {})}
            for name, value in (own | flatten(meta.get("hardware", {}))).items():
                if value:
                    users[name][str(value)][str(cell.group)] = None
    rows = [["Name", "Version"]]
    for name, values in users.items():
        described = (f"{value} ({', '.join(groups)})" for value, groups in values.items())
        rows.append([name, "; ".join(described if len(values) > 1 else values)])
    return table(rows)
