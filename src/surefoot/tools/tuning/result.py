"""What a search gives back."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import fmean, stdev
from typing import Any

from surefoot.core.display import Shown
from surefoot.core.processes.shell import command_line


@dataclass(frozen=True, repr=False)
class Tuned(Shown):
    """A finished search."""

    study: str  # Its folder.
    config: str  # The winner's file.
    metric: str
    best_trial: int
    best_params: dict[str, Any]
    best_score: float  # In the search, and so flattered by having been picked.
    fresh_seeds: list[int]
    fresh_scores: list[float | None]  # None where the run failed.
    trials: list[dict[str, Any]]
    fresh_over_limits: int = 0  # How many of the fresh runs ended over a limit.
    period: str | None = None  # That of every score, if a test period is kept back.

    @property
    def fresh_score(self) -> float | None:
        """The mean over the fresh seeds whose runs finished."""
        scores = [score for score in self.fresh_scores if score is not None]
        return fmean(scores) if scores else None

    def to_data(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self) | {"fresh_score": self.fresh_score}

    def to_text(self) -> str:
        """The result for a person."""
        outcomes = [trial["outcome"] for trial in self.trials]
        counts = (f"{outcomes.count(name)} {name}" for name in ("complete", "pruned", "failed"))
        scores = [score for score in self.fresh_scores if score is not None]
        fresh = f"{fmean(scores):.5g}" if scores else "none"
        if len(scores) > 1:
            fresh += f" ± {stdev(scores) / math.sqrt(len(scores)):.2g} (standard error)"
        if failed := self.fresh_scores.count(None):
            fresh += f"; {failed} of the runs failed"
        if self.fresh_over_limits:
            fresh += f"; {self.fresh_over_limits} of the runs ended over a limit"
        if self.period:
            fresh += f"\nBoth are from the {self.period} period. No trial saw the test period."
        return "\n".join(
            [
                f"Trials: {', '.join(counts)}",
                f"Best: trial {self.best_trial}, with {in_words(self.best_params)}",
                f"Its {self.metric} in the search: {self.best_score:.5g}",
                f"Its {self.metric} on fresh seeds ({len(self.fresh_seeds)}): {fresh}",
                f"To train with it: surefoot train --config {command_line(self.config)}",
            ]
        )


def short_key(key: str) -> str:
    """A setting's key, as a user would write it."""
    return key.removeprefix("algorithm.")


def _shown(value: Any) -> str:
    if not isinstance(value, float):
        return json.dumps(value)
    return f"{value:.7g}" if 0.999 < value < 1 else f"{value:.3g}"  # Such a gamma is not 1.


def in_words(drawn: Mapping[str, Any]) -> str:
    """Some drawn settings, on one line."""
    return ", ".join(f"{short_key(key)}={_shown(value)}" for key, value in drawn.items())
