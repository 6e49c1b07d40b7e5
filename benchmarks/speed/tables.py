"""The recorded rows as Markdown, with the machine that each one was measured on."""

from statistics import median
from string import ascii_uppercase
from typing import Any

from benchmarks.records import markdown_table
from benchmarks.speed import overheads, races

Row = dict[str, Any]
_RACE_HEADER = (
    *("Workload", "Steps/s", "Peer", "Ratio", "Share of the env alone"),
    *("Share of the other limit", "Peak memory", "Runs", "Machine"),
)
_CHECK_HEADER = ("Check", "What is measured", "Measured", "Runs", "Machine")


def tables(rows: dict[str, Row]) -> str:
    """Every figure is the median of its runs, but peak memory, which is the highest."""
    ordered = {name: rows[name] for name in (*races.ROWS, *overheads.CHECKS) if name in rows}
    letters = dict(zip(dict.fromkeys(map(_setup, ordered.values())), ascii_uppercase, strict=False))
    raced, checked = [], []
    for name, row in ordered.items():
        letter = letters[_setup(row)]
        if name in races.ROWS:
            raced.append([name, *_race_cells(row), letter])
        checked += [[name, *_check_cells(figure), letter] for figure in row.get("figures", ())]
    parts = [markdown_table(_RACE_HEADER, raced)] if raced else []
    if checked:
        parts.append(markdown_table(_CHECK_HEADER, checked))
    parts += [f"Machine {letter}: {setup}." for setup, letter in letters.items()]
    peers = (row["peer_versions"] for row in ordered.values() if "peer_versions" in row)
    parts += [f"Peers: {versions}." for versions in dict.fromkeys(peers)]
    return "\n\n".join(parts)


def _setup(row: Row) -> str:
    names = {"has_avx512": "AVX-512", "has_bfloat16": "bfloat16 instructions"}
    known = [f"{'with' if row[key] else 'no'} {name}" for key, name in names.items() if key in row]
    return f"{', '.join([row['machine'], *known])}; {row['versions']}"


def _race_cells(row: Row) -> list[str]:
    rate = median(row["rates"])
    peer, ratio, of_env, of_ceiling = "not run", "", "", ""
    if "peer" in row:
        peer_rate = median(row["peer_rates"])
        peer, ratio = f"{peer_rate:,.0f} ({row['peer']})", f"{rate / peer_rate:.2f}×"
    if alone := row.get("env_alone"):
        of_env = f"{rate / alone:.0%} of {alone:,.0f}"
    if ceiling := row.get("ceiling"):
        of_ceiling = f"{rate / ceiling['rate']:.0%} of {ceiling['rate']:,.0f} ({ceiling['limit']})"
    memory = f"{row['peak_mb']:,.0f} MB" if "peak_mb" in row else ""
    if "workers_mb" in row:
        memory += f", and {row['workers_mb']:,.0f} MB in the workers"
    return [f"{rate:,.0f}", peer, ratio, of_env, of_ceiling, memory, str(len(row["rates"]))]


def _check_cells(figure: Row) -> list[str]:
    value = median(figure["values"])
    number = f"{value:,.0f}" if value >= 100 else f"{value:.2f}"
    return [figure["description"], f"{number}{figure['unit']}", str(len(figure["values"]))]
