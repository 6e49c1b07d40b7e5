"""A race's record, and who won it."""

import logging
from typing import Any

import numpy as np

from surefoot.core.config.settings import NonNegative, Settings
from surefoot.core.errors import DivergedError, InputError, SurefootError, TrainingError
from surefoot.policy.evaluation.repeats import distinct_gaps
from surefoot.runs.atomic import write_json
from surefoot.runs.folder import RunFolder
from surefoot.runs.format import FORMAT
from surefoot.runs.tensor_file import UnreadableError
from surefoot.settings.schema import EvalSettings
from surefoot.training.auto.trials import Outcome
from surefoot.training.session.periodic_evaluation import is_clear
from surefoot.training.side_by_side import Failure

logger = logging.getLogger("surefoot")
_SLIGHT_EXCESS = 0.1


class Race(Settings):
    """What `race.json` holds. It is enough to go on from."""

    settings: dict[str, Any]  # The first recipe's, whole.
    chosen: list[str]  # The dotted keys among them that the user gave.
    used_preset: bool
    seconds: NonNegative = 0.0
    outcomes: dict[str, Outcome] = {}  # By recipe.
    winner: str | None = None

    @classmethod
    def read(cls, folder: RunFolder) -> "Race":
        """The one that was begun in a folder."""
        data = folder.read_race()
        try:
            return cls.parse(data)
        except InputError as error:
            raise UnreadableError(f"{folder.race_file} is damaged. {error}") from None

    def write(self, folder: RunFolder) -> None:
        """Keep it in a folder."""
        write_json(folder.race_file, {"format": FORMAT} | self.to_data())


def dropped_out(name: str, failure: Failure) -> Outcome:
    """The outcome of a recipe that failed. If it was the env that failed, that is raised."""
    is_the_envs = failure.is_a(SurefootError) and not failure.is_a(DivergedError, InputError)
    if failure.is_users_fault or is_the_envs:
        if failure.trace:
            logger.warning("%s", failure.trace.rstrip())
        raise TrainingError(f"The env failed in the trial of {name}. {failure.message}")
    return Outcome(reason=failure.message)


def mean_score(outcome: Outcome) -> float:
    """NaN if the env never gave the metric."""
    scores = np.array(outcome.scores, float)
    return float(np.nanmean(scores)) if np.isfinite(scores).any() else np.nan


def judge(outcomes: dict[str, Outcome], evaluation: EvalSettings) -> tuple[str, str] | None:
    """The winner among those that finished, which are in the order of preference, and why.

    A short trial favours quick learners, so the first keeps its place unless it clearly lost.
    """
    sign = 1 if evaluation.mode == "max" else -1
    scores = {n: sign * np.array(o.scores, float) for n, o in outcomes.items() if not o.reason}
    if not scores:
        return None
    # A short trial seldom settles on a limit, so only one that is far from it is passed over.
    least = min(outcomes[name].excess for name in scores)
    near = [name for name in scores if outcomes[name].excess <= 2 * least + _SLIGHT_EXCESS]
    if len(near) == 1 < len(scores):
        return near[0], "it came nearest to the limits" if least else "no other met the limits"
    first, *others = near
    ids = {name: outcomes[name].identities for name in near}
    played = {name: min(len(scores[name]), len(scores[first])) for name in others}
    gaps = {
        name: distinct_gaps(scores[name], scores[first], ids[name], ids[first]) for name in others
    }
    leads = {
        name: gap.mean()
        for name, gap in gaps.items()
        if is_clear(gap, played[name]) and gap.mean() > 0
    }
    if leads:
        best = max(leads, key=leads.__getitem__)
        return best, (
            f"it had the best {evaluation.metric} of those that clearly beat {first}: by "
            f"{leads[best]:.4g}, on the same {played[best]} episodes"
        )
    return first, "no other was clearly better" if others else "no other finished"
