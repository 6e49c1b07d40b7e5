"""Killing and resuming each case's runs, and comparing them with an unbroken run."""

import random
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice, zip_longest
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from benchmarks import records
from benchmarks.kills.cases import QUICK_CASES, Case
from benchmarks.kills.killer import Kill, Killer, Moment, newest_checkpoint
from benchmarks.processes import MeasurementError, run, surefoot
from benchmarks.records import say

QUICK_KILLS = 4
STOPS = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGINT", "SIGUSR2", "SIGXCPU", "SIGQUIT")
_STOP_MOMENTS: tuple[Moment, ...] = ("training", "writing", "training", "starting", "training")


def _stops() -> Iterator[Kill]:
    """Each signal that a run can catch, at each moment, to the learner and to the whole job."""
    for name, moment, is_to_the_job in zip(
        cycle(STOPS), cycle(_STOP_MOMENTS), cycle([True, False])
    ):
        # Python can drop a KeyboardInterrupt that is raised inside an import.
        is_droppable = (name, moment) == ("SIGINT", "starting")
        yield Kill(name, "training" if is_droppable else moment, is_to_the_job)


def _kills_of_a_run(stops: Iterator[Kill]) -> Iterator[Kill]:
    """A kill in start-up is timed by an earlier start, so it cannot come first."""
    for moment in ("writing", "training", "starting", "training"):
        yield Kill("SIGKILL", moment)
        yield next(stops)


@dataclass
class Tally:
    """What happened to one case."""

    kills: int = 0
    sigkills: int = 0
    to_the_job: int = 0
    before_the_end: int = 0
    left_tmp: int = 0
    signals: list[str] = field(default_factory=list)
    # For each killed run, the step that its last sitting went on from.
    resumed_from: list[int] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def differences(expected: Path, actual: Path) -> Iterator[str]:
    """The ways in which two finished runs differ."""
    policies = ["policy.safetensors", *(path.name for path in expected.glob("best.safetensors"))]
    for name in policies:
        ours, theirs = _bits(expected / name), _bits(actual / name)
        if keys := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
            yield f"{name} differs in {len(keys)} of {len(ours)} tensors, such as {keys[0]}"
    for name in ("episodes.csv", "updates.csv", "evals.csv"):
        pairs = zip_longest(_untimed_rows(expected / name), _untimed_rows(actual / name))
        for number, (ours, theirs) in enumerate(pairs, start=1):
            if ours != theirs:
                yield f"{name} differs from row {number}: {theirs} in place of {ours}"
                break


def _bits(path: Path) -> dict[str, Any]:
    tensors = load_file(path) if path.exists() else {}
    return {key: (value.dtype, value.shape, value.tobytes()) for key, value in tensors.items()}


def _untimed_rows(path: Path) -> list[dict[str, str]]:
    return [row | {"seconds": ""} for row in records.read_csv(path)]


class Trial:
    """One case's unbroken run, and the killed runs that must match it."""

    def __init__(self, case: Case, folder: Path, cache: Path, chance: random.Random):
        self._case, self._cache, self._chance = case, cache, chance
        self._unbroken, self._killed = folder / "unbroken", folder / "killed"
        self._tally = Tally()

    def run(self, kills: int, stops: Iterator[Kill]) -> Tally:
        try:
            steps = self._train_unbroken()
            while self._tally.kills < kills and not self._tally.faults:
                self._kill_one_run(islice(_kills_of_a_run(stops), kills - self._tally.kills), steps)
                self._finish_and_compare()
                shutil.rmtree(self._killed)
        except MeasurementError as error:
            self._tally.faults.append(str(error))
        return self._tally

    def _command(self, out: Path, checkpoint_every: int) -> list[str]:
        flags = ("--out", out, "--resume", "--quiet", "--json")
        return surefoot("train", *self._case.arguments(checkpoint_every), *flags)

    def _train_unbroken(self) -> int:
        command = self._command(self._unbroken, checkpoint_every=17 * self._case.interval + 1)
        report = run(command, self._cache).report
        logs = [_untimed_rows(self._unbroken / name) for name in ("episodes.csv", "updates.csv")]
        if not (report["updates"] and all(logs) and _bits(self._unbroken / "policy.safetensors")):
            raise MeasurementError("The unbroken run left too little to compare with.")
        return report["steps"]

    def _kill_one_run(self, kills: Iterator[Kill], steps: int) -> None:
        command = self._command(self._killed, self._case.interval)
        killer, tally = Killer(command, self._killed, self._cache, self._chance), self._tally
        for number, kill in enumerate(kills):
            outcome = killer.start_and_kill(kill)
            unfinished = outcome is not None and newest_checkpoint(self._killed) < steps
            if outcome is not None:
                tally.kills += 1
                tally.sigkills += kill.signal == "SIGKILL"
                tally.to_the_job += kill.is_to_the_job
                tally.signals.append(kill.signal)
                tally.before_the_end += unfinished
                tally.left_tmp += outcome.left_tmp
            if not unfinished:
                if number == 0:
                    raise MeasurementError("The run finished before it could be killed.")
                return
            if outcome.status != kill.status:
                tally.faults.append(f"{kill} gave {outcome.status}: {outcome.messages}")
            elif kill.signal != "SIGKILL" and kill.moment != "starting":
                logged = [int(row["step"]) for row in _untimed_rows(self._killed / "episodes.csv")]
                if max(logged, default=0) > newest_checkpoint(self._killed):
                    tally.faults.append(f"{kill} did not save all that had been trained.")

    def _finish_and_compare(self) -> None:
        newest = newest_checkpoint(self._killed)
        command = surefoot("resume", self._killed, "--trust", "--quiet", "--json")
        resumed_from = run(command, self._cache).report["resumed_from"]
        self._tally.resumed_from.append(resumed_from)
        if not 0 < resumed_from == newest:
            self._tally.faults.append(f"It went on from step {resumed_from}, not from {newest}.")
        self._tally.faults += differences(self._unbroken, self._killed)


def kill_and_compare(cases: Sequence[Case], kills: int, seed: int = 0) -> dict[str, Tally]:
    """Share `kills` among the cases. All is well if no tally has a fault."""
    chance, stops, tallies = random.Random(seed), _stops(), {}
    with tempfile.TemporaryDirectory() as folder:
        for index, case in enumerate(cases[:kills]):
            start = time.perf_counter()
            trial = Trial(case, Path(folder, case.name), Path(folder, "cache"), chance)
            tally = tallies[case.name] = trial.run(len(range(index, kills, len(cases))), stops)
            say(f"{case.name}: {tally.kills} kills in {time.perf_counter() - start:.0f} s")
            for fault in tally.faults:
                say(f"  {fault}")
    return tallies


def quick_check() -> dict[str, Tally]:
    """A few kills in each loop, for the tests."""
    return kill_and_compare(QUICK_CASES, QUICK_KILLS)


def totals(tallies: dict[str, Tally]) -> dict[str, int]:
    counts = ("kills", "sigkills", "to_the_job", "before_the_end", "left_tmp")
    summed = {name: sum(getattr(tally, name) for tally in tallies.values()) for name in counts}
    return summed | {"faults": sum(len(tally.faults) for tally in tallies.values())}


def table(tallies: dict[str, Tally]) -> str:
    header = (
        "Case",
        "Kills",
        "SIGKILL",
        "To the whole job",
        "Before the end",
        "Left a .tmp",
        "Faults",
    )
    rows = [[name, *totals({name: tally}).values()] for name, tally in tallies.items()]
    return records.markdown_table(header, [*rows, ["All", *totals(tallies).values()]])
