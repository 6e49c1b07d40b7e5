"""Finding the short rule that earns most.

Each form of rule is fitted by DAgger (Ross et al., 2011): the rule plays, the policy says what it
would have done in the states that it reached, and the rule is fitted again. A fit says little about
reward, so the winner is chosen by playing, in rounds that each drop half of the candidates.
"""

import logging
from dataclasses import dataclass
from typing import Any, get_args

from surefoot.policy.evaluation.results import Criteria, Evaluation, excess_of, joined, judged
from surefoot.tools.explaining.decisions import layouts
from surefoot.tools.explaining.fitting import MOST_LINES, Kind, RuleForm, fit_rules, kind_for
from surefoot.tools.explaining.playing import FIRST_SEED, Simulator, State
from surefoot.tools.explaining.rule_file import RuleFile

logger = logging.getLogger("surefoot")
_SEED, _FITS, _FORMS_REFITTED, _FINALISTS = FIRST_SEED + 100_000, 4, 2, 8
_SHARE_OF_A_TRY, _SHARE_OF_A_ROUND = 0.012, 0.1
# As a share of the policy's gain, so that of two rules that are about as good the shorter wins.
_PRICE_OF_A_LETTER = 2e-5


@dataclass
class Candidate:
    """A rule's text, and its episodes so far."""

    form: RuleForm
    text: str
    played: Evaluation


def best_candidate(
    simulator: Simulator, file: RuleFile, states: list[State], criteria: Criteria, gain: float
) -> Candidate | None:
    """The best short rule, if any fits in a file. `gain` is the policy's, over its yardstick."""

    def rank(own: Candidate) -> tuple[float, float, int]:
        price = _PRICE_OF_A_LETTER * abs(gain) * len(own.text)
        return excess_of(judged(own.played, criteria, ())), price - own.played.mean, len(own.text)

    def try_rule(text: str, seed: int, episodes: int) -> tuple[Evaluation, list[State]] | None:
        defined: dict[str, Any] = {}
        exec(text, defined)
        defined["rule"](states[0].observation, states[0].info)  # A fault of ours must show.
        try:
            return simulator.record(seed, episodes, rule=defined["rule"])
        except Exception as error:  # A poor rule may drive the env to where it fails.
            logger.debug("With this rule, play failed (%r):\n%s", error, text)
            return None

    forms = [
        RuleForm(layout, tuple(kind_for(decision, kind) for decision in layout))
        for layout in layouts(file.actions, [*file.variables], file.masks)
        for kind in get_args(Kind)
        if len(layout) < MOST_LINES
    ]
    visited, candidates = {form: list(states) for form in forms}, list[Candidate]()
    episodes = simulator.share(_SHARE_OF_A_TRY, fewest=1)
    for _ in range(_FITS if simulator.share(_SHARE_OF_A_TRY, fewest=0) else 1):
        for form in dict.fromkeys(forms):
            for text in fit_rules(form, file, visited[form]):
                is_new = all(own.text != text for own in candidates)
                if is_new and (found := try_rule(text, _SEED, episodes)):
                    candidates.append(Candidate(form, text, found[0]))
                    visited[form] += found[1][: len(states)]
        candidates.sort(key=rank)
        forms = [*dict.fromkeys(own.form for own in candidates)][:_FORMS_REFITTED]
    candidates, seed = candidates[:_FINALISTS], _SEED + episodes
    while len(candidates) > 1:
        if not (episodes := simulator.share(_SHARE_OF_A_ROUND / len(candidates), fewest=0)):
            break
        further = [
            Candidate(own.form, own.text, joined([own.played, found[0]]))
            for own in candidates
            if (found := try_rule(own.text, seed, episodes))
        ]
        candidates, seed = sorted(further, key=rank)[: len(candidates) // 2], seed + episodes
    return candidates[0] if candidates else None
