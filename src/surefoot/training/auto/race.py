"""A race's record, and who won it."""

from dataclasses import replace

import numpy as np

from surefoot.core.config.settings import NonNegative
from surefoot.core.errors import DivergedError, InputError, SurefootError
from surefoot.core.statistics import Gap, paired_gap
from surefoot.rollout.trials.failures import Failure
from surefoot.runs.atomic import write_json
from surefoot.runs.folder import RunFolder
from surefoot.runs.format import FORMAT
from surefoot.runs.tensor_file import UnreadableError
from surefoot.settings.identity import RunRequest
from surefoot.settings.schema import EvalSettings
from surefoot.training.auto.recipes import USUAL, Recipe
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
        """The race that was begun in a folder."""
        data = folder.read_race()
        try:
            return cls.parse(data)
        except InputError as error:
            raise UnreadableError(f"{folder.race_file} is damaged. {error}") from None

    def write(self, folder: RunFolder) -> None:
        """Write it into a folder."""
        write_json(folder.race_file, {"format": FORMAT} | self.to_data())


def dropped_out(name: str, failure: Failure) -> TrialScore:
    """The outcome of a recipe that failed. If it was the env that failed, that is raised."""
    is_the_envs = failure.is_a(SurefootError) and not failure.is_a(DivergedError, InputError)
    if failure.is_users_fault or is_the_envs:
        raise failure.report(f"The env failed in the trial of {name}.")
    return TrialScore(reason=failure.message)


def judge(outcomes: dict[str, TrialScore], evaluation: EvalSettings) -> tuple[str, str] | None:
    """The winner among those that finished, which are in the order of preference, and why.

    A short trial favours quick learners, so one keeps the lead until another is clearly better.
    """
    finished = [name for name, outcome in outcomes.items() if not outcome.reason]
    if not finished:
        return None
    # A short trial seldom settles on a limit, so only one that is far from it is passed over.
    least = min(outcomes[name].excess for name in finished)
    near = [name for name in finished if outcomes[name].excess <= 2 * least + SLIGHT_EXCESS]
    if len(near) == 1 < len(finished):
        return near[0], "it came nearest to the limits" if least else "no other met the limits"
    best, *rivals = near
    why = "no other was clearly better" if rivals else "no other finished"
    for name in rivals:
        if gap := _lead(outcomes[name], outcomes[best], evaluation):
            why = f"it clearly beat {best}: by {gap.mean:.4g}, on the same {gap.played} episodes"
            best = name
    return best, why


def with_other_answers(
    winner: Recipe,
    recipes: dict[str, Recipe],
    outcomes: dict[str, TrialScore],
    evaluation: EvalSettings,
) -> Recipe:
    """The winner, with the answers to other questions that also clearly beat the usual recipe."""
    finished = {name: recipes[name] for name in outcomes if not outcomes[name].reason}
    usual = [name for name, recipe in finished.items() if recipe.question == USUAL]
    others = dict.fromkeys(recipe.question for recipe in finished.values())
    if not (usual and winner.question):
        return winner
    for question in others:
        if question not in (None, USUAL, winner.question):
            asking = [*usual, *(name for name in finished if finished[name].question == question)]
            verdict = judge({name: outcomes[name] for name in asking}, evaluation)
            assert verdict is not None
            winner = replace(winner, changes=finished[verdict[0]].changes | winner.changes)
    return winner


def _lead(ours: TrialScore, theirs: TrialScore, evaluation: EvalSettings) -> Gap | None:
    """By how much one trial beat another on the same episodes, if that is clear."""
    sign = 1 if evaluation.mode == "max" else -1
    own, other = (sign * np.array(trial.scores, float) for trial in (ours, theirs))
    gap = paired_gap(own, other, ours.identities, theirs.identities)
    return gap if gap.is_clear and gap.mean > 0 else None
