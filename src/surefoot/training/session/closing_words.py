"""What a run says as it ends."""

import logging
from collections.abc import Iterator

from surefoot.diagnosis.findings import findings_of
from surefoot.diagnosis.logs import Logs
from surefoot.loops.history import measure_column
from surefoot.policies.policy import inside
from surefoot.policies.results import Evaluation, verdicts
from surefoot.training.result import Run, tables_of

logger = logging.getLogger("surefoot")


def score_in_words(result: Evaluation) -> str:
    """Its reward, and the env's own measures."""
    measures = "".join(f", {key} {value:.4g}" for key, value in result.info.items())
    return f"reward {result.mean:.5g} ± {result.std:.3g}{measures}"


def closing_words(run: Run, rewards: str, is_finished: bool, began_trained: bool) -> Iterator[str]:
    """How far it came, where it is, how good it is, and the worst that went wrong."""
    tables, trained = tables_of(run), inside(run.policy)
    yield (
        f"{'Finished' if is_finished else 'Stopped'} after {run.steps:,} steps, "
        f"{len(run.episodes):,} episodes and {run.updates:,} updates in {run.seconds:.1f} s"
        + (f"; recent {rewards}." if rewards else ".")
    )
    for key in trained.settings.log.info if run.episodes else ():
        if measure_column(key) not in tables["episodes"].columns:
            logger.warning("log.info names '%s', which the env's info never held.", key)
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
        yield from verdicts(score)
    if found := findings_of(Logs(run.config, tables, trained.bound.spaces, began_trained)):
        worst, *others = found
        more = f" For {len(others)} more: surefoot diagnose {run.folder}" if others else ""
        yield f"{worst}{more if run.folder else ''}"
