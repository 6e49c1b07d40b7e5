"""An evaluation's worst episodes, and the commands that replay them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from surefoot.core.errors import printable
from surefoot.core.processes.shell import assignment, command_line
from surefoot.policy.evaluation.grid_results import GridEvaluation, in_words
from surefoot.policy.evaluation.results import Evaluation, baseline_of


@dataclass(frozen=True)
class WorstEpisode:
    """One episode, with the baseline's reward on its seed, and its cell's settings in a grid."""

    seed: int
    reward: float
    baseline_reward: float | None
    settings: dict[str, Any] = field(default_factory=dict)
    command: str | None = None
    replays_alone: bool | None = None

    def __str__(self) -> str:
        words = f"seed {self.seed}{f' at {in_words(self.settings)}' if self.settings else ''}"
        words += f": reward {self.reward:.6g}"
        if self.baseline_reward is not None:
            words += f", and the baseline's {self.baseline_reward:.6g}"
        if self.replays_alone is False:
            words += (
                ". Played alone it went otherwise, so it depends on more than its seed. This "
                "plays any episodes before it too, and may still differ"
            )
        return f"{words}\n    {printable(self.command)}" if self.command else words


def worst_episodes(result: Evaluation, first_seed: int, count: int) -> list[WorstEpisode]:
    """Those furthest behind the baseline, or else lowest in reward; in a grid, of any cell."""
    episodes = []
    for cell in result.played if isinstance(result, GridEvaluation) else [result]:
        theirs = baseline_of(cell)
        for number, reward in enumerate(cell.returns):
            rival = theirs.returns[number] if theirs else None
            episodes.append(WorstEpisode(first_seed + number, reward, rival, cell.settings))
    return sorted(episodes, key=lambda own: own.reward - (own.baseline_reward or 0))[:count]


def replay_command(words: Sequence[str], seed: int, episodes: int = 1) -> str:
    """`surefoot eval` with these words, which say what plays where, quoted for the shell."""
    return command_line(
        "surefoot", "eval", *words, "--seed", str(seed), "--episodes", str(episodes)
    )


def with_command(
    episode: WorstEpisode,
    words: Sequence[str],
    first_seed: int,
    replay: Callable[[WorstEpisode], Evaluation],
) -> WorstEpisode:
    """The episode with its command, which `replay` has tried: an env may remember earlier ones."""
    for key, value in episode.settings.items():
        words = [*words, "--set", assignment(key, value)]
    try:
        is_alike = math.isclose(replay(episode).mean, episode.reward, rel_tol=1e-6, abs_tol=1e-9)
    except Exception:  # The evaluation's own results must not be lost.
        is_alike = False
    start = episode.seed if is_alike else first_seed
    command = replay_command(words, start, episode.seed - start + 1)
    return replace(episode, command=command, replays_alone=is_alike)
