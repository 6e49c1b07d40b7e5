"""What a run says as it ends."""

import logging
from collections.abc import Iterator

from surefoot.algorithms.registry import is_offline
from surefoot.diagnosis.findings import findings_of
from surefoot.diagnosis.logs import Logs
from surefoot.policies.policy import inside
from surefoot.policies.results import Evaluation, measures_in_words, standings_of, verdicts
from surefoot.runs.logs.tables import measure_column
from surefoot.training.result import Run, tables_of

logger = logging.getLogger("surefoot")
_HELD_OUT = {
    "held_out_mistakes": "{:.1%} of its choices differ from the logged ones",
    "held_out_error": "its actions are off by {:.3g} (root mean square, in their own units)",
}


def score_in_words(result: Evaluation) -> str:
    """Its reward, and the env's own measures."""
    return ", ".join(
        [f"reward {result.mean:.5g} ± {result.std:.3g}", *measures_in_words(result, 4)]
    )


def closing_words(run: Run, rewards: str, is_finished: bool, began_trained: bool) -> Iterator[str]:
    """How far it came, where it is, how good it is, and the worst that went wrong."""
    tables, trained = tables_of(run), inside(run.policy)
    counts = f"{run.steps:,} steps, {len(run.episodes):,} episodes and {run.updates:,} updates"
    if is_offline(trained.settings.algorithm):
        counts = f"{run.steps:,} gradient steps"
    yield (
        f"{'Finished' if is_finished else 'Stopped'} after {counts} in {run.seconds:.1f} s"
        + (f"; recent {rewards}." if rewards else ".")
    )
    last = tables["updates"][-1] if tables["updates"] else {}
    if errors := [words.format(last[name]) for name, words in _HELD_OUT.items() if name in last]:
        yield f"On held-out data, {' and '.join(errors)}."
    for key in trained.settings.log.info if run.episodes else ():
        if measure_column(key) not in tables["episodes"].columns:
            setting = "limits" if key in trained.settings.limits else "log.info"
            logger.warning("%s names '%s', which the env's info never held.", setting, key)
    if run.folder:
        advice = "" if is_finished else f" To carry on: surefoot resume {run.folder}"
        yield f"Saved in {run.folder}; the curve is {run.folder / 'curve.png'}.{advice}"
    if not is_finished:
        return
    if (score := run.best_score) and run.best_policy:
        yield (
            f"The best policy is from step {run.best_policy.steps:,}. On {len(score.returns):,} "
            f"fresh episodes: {score_in_words(score)}."
        )
        if over := [own.key for own in standings_of(score) if own.excess]:
            yield f"It does not meet the limit on {' or '.join(over)}."
        yield from verdicts(score)
    if found := findings_of(Logs(run.config, tables, trained.bound.spaces, began_trained)):
        worst, *others = found
        more = f" For {len(others)} more: surefoot diagnose {run.folder}" if others else ""
        yield f"{worst}{more if run.folder else ''}"
