"""What a run says as it ends."""

import logging
from collections.abc import Iterator

from surefoot.algorithms.registry import is_offline
from surefoot.core.processes.shell import command_line
from surefoot.envs.multi_agent.scoring import OPPONENTS_REWARD
from surefoot.learning.datasets.transitions import counted
from surefoot.policy.estimation.estimate import EvaluationFromLog
from surefoot.policy.evaluation import results
from surefoot.policy.evaluation.results import Evaluation
from surefoot.policy.evaluation.verdicts import measures_in_words, verdicts
from surefoot.policy.policy import whole
from surefoot.training.diagnosis.findings import findings_of
from surefoot.training.result import Run, logs_of, tables_of

logger = logging.getLogger("surefoot")
_HELD_OUT = {
    "held_out_mistakes": "{:.1%} of its choices differ from the logged ones",
    "held_out_error": "its actions are off by {:.3g} (root mean square, in their own units)",
}


def score_in_words(result: Evaluation, with_baseline: bool = True) -> str:
    """Its reward and the env's own measures, each beside any baseline's."""
    if isinstance(result, EvaluationFromLog):
        own = result.estimate
        if own.reason:
            return "the log cannot tell"
        return f"reward {own.mean:.5g} ({own.low:.5g} to {own.high:.5g}), estimated from the log"
    reward = f"reward {result.mean:.5g} ± {result.std:.3g}"
    if with_baseline and result.baseline:
        reward += f" (baseline {result.baseline.mean:.5g})"
    return ", ".join([reward, *measures_in_words(result, 4, with_baseline)])


def closing_words(run: Run, rewards: str, is_finished: bool, was_loaded: bool) -> Iterator[str]:
    """How far it came, where it is, how good it is, and the worst that went wrong."""
    tables, trained = tables_of(run), whole(run.policy)
    counts = f"{run.steps:,} steps, {counted(len(run.episodes), 'episode')}"
    counts += f" and {counted(run.updates, 'update')}"
    if is_offline(trained.settings.algorithm):
        counts = f"{run.steps:,} gradient steps"
    yield (
        f"{'Finished' if is_finished else 'Stopped'} after {counts} in {run.seconds:.1f} s"
        + (f"; recent {rewards}." if rewards else ".")
    )
    if run.calls is not None:
        yield f"It used {run.calls:,} of its {trained.settings.max_calls:,} calls of the env."
    last = tables["updates"][-1] if tables["updates"] else {}
    if errors := [words.format(last[name]) for name, words in _HELD_OUT.items() if name in last]:
        yield f"On held-out data, {' and '.join(errors)}."
    logs = logs_of(run, was_loaded)
    for key in logs.unseen:
        setting = trained.settings.info_keys_asked[key]
        logger.warning("%s names '%s', which the env's info never held.", setting, key)
    if run.folder:
        advice = "" if is_finished else f" To carry on: surefoot resume {command_line(run.folder)}"
        yield f"Saved in {run.folder}; the curve is {run.folder / 'curve.png'}.{advice}"
    if not is_finished:
        return
    if not (run.updates or logs.began_trained):
        yield "It made no update, so nothing was learned."
        return
    if idle := [team for team, own in logs.teams.items() if not own.tables["updates"]]:
        logger.warning(
            "%s had too few turns for any update. Lower n_steps, or train for longer.",
            " and ".join(idle),
        )
    if (score := run.best_score) and run.best_policy:
        evaluation, kind, chosen = trained.settings.eval, "fresh episodes", ""
        if evaluation.final_env_kwargs:
            kind = "episodes of the test period"
            chosen = f", chosen on the {evaluation.choosing_period} period"
        episodes = results.episodes_in_words(score, kind)
        yield (
            f"The best policy is from step {run.best_policy.steps:,}{chosen}. On {episodes}: "
            f"{score_in_words(score, with_baseline=False)}."
        )
        if trained.teams and OPPONENTS_REWARD in score.info:
            yield "Each team played a fixed opponent in turn, so the reward is a mean over rivals."
        standings = results.standings_of(score)
        if over := [own.key for own in standings if own.excess]:
            yield f"It does not meet the limit on {' or '.join(over)}."
        if close := [own.key for own in standings if own.is_met and not own.is_clear]:
            yield f"Luck could explain that it is within the limit on {' and '.join(close)}."
        yield from verdicts(score)
    if run.estimate:
        if run.best_policy:
            yield f"By the log, the best policy (--best) is from step {run.best_policy.steps:,}."
        yield str(run.estimate)
    if found := findings_of(logs):
        worst, *rest = found
        if rest and run.folder:
            yield f"{worst} For {len(rest)} more: surefoot diagnose {command_line(run.folder)}"
        else:
            yield str(worst)
    if trained.settings.improve:
        yield _what_to_use(run)


def _what_to_use(run: Run) -> str:
    """For a run that improves a rule. Only its best policy has had to beat that."""
    if run.best_policy is None:
        return "It was never evaluated, so its policy may be behind the rule."
    if not run.best_policy.steps:
        return (
            "No policy beat the rule on fresh episodes, so keep the rule. This run's policy is the "
            "rule itself."
        )
    how = f"sf.load({str(run.folder)!r}, trust=True)" if run.folder else "run.policy"
    return f"The policy from step {run.best_policy.steps:,} is the one to use: {how}."
