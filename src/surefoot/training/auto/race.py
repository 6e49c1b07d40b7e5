"""A race's record, and who won it."""

import numpy as np

from surefoot.core.config.settings import NonNegative
from surefoot.core.errors import DivergedError, InputError, SurefootError
from surefoot.core.statistics import paired_gap
from surefoot.runs.atomic import write_json
from surefoot.runs.folder import RunFolder
from surefoot.runs.format import FORMAT
from surefoot.runs.tensor_file import UnreadableError
from surefoot.settings.identity import RunRequest
from surefoot.settings.schema import EvalSettings
from surefoot.training.trials.failures import Failure
from surefoot.training.trials.scoring import SLIGHT_EXCESS, TrialScore


class Race(RunRequest):
    """A race's record, `race.json`, which is enough to go on from.

    Its `settings` are as the first recipe's algorithm reads them.
    """

    chosen: list[str]
    used_preset: bool
    seconds: NonNegative = 0.0
    outcomes: dict[str, TrialScore] = {}  # By recipe.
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


def dropped_out(name: str, failure: Failure) -> TrialScore:
    """The outcome of a recipe that failed. If it was the env that failed, that is raised."""
    is_the_envs = failure.is_a(SurefootError) and not failure.is_a(DivergedError, InputError)
    if failure.is_users_fault or is_the_envs:
        raise failure.report(f"The env failed in the trial of {name}.")
    return TrialScore(reason=failure.message)


def judge(outcomes: dict[str, TrialScore], evaluation: EvalSettings) -> tuple[str, str] | None:
    """The winner among those that finished, which are in the order of preference, and why.

    A short trial favours quick learners, so the first keeps its place unless it clearly lost.
    """
    sign = 1 if evaluation.mode == "max" else -1
    scores = {n: sign * np.array(o.scores, float) for n, o in outcomes.items() if not o.reason}
    if not scores:
        return None
    # A short trial seldom settles on a limit, so only one that is far from it is passed over.
    least = min(outcomes[name].excess for name in scores)
    near = [name for name in scores if outcomes[name].excess <= 2 * least + SLIGHT_EXCESS]
    if len(near) == 1 < len(scores):
        return near[0], "it came nearest to the limits" if least else "no other met the limits"
    first, *rivals = near
    ids = {name: outcomes[name].identities for name in near}
    gaps = {name: paired_gap(scores[name], scores[first], ids[name], ids[first]) for name in rivals}
    if leads := {name: gap for name, gap in gaps.items() if gap.is_clear and gap.mean > 0}:
        best = max(leads, key=lambda name: leads[name].mean)
        return best, (
            f"it had the best {evaluation.metric} of those that clearly beat {first}: by "
            f"{leads[best].mean:.4g}, on the same {leads[best].played} episodes"
        )
    return first, "no other was clearly better" if rivals else "no other finished"
