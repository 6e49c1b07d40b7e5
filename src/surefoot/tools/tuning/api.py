"""`surefoot.tune`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from surefoot.core.config.sources import Source, as_sources, with_shorthands
from surefoot.core.errors import import_extra
from surefoot.runs.folder import PathLike
from surefoot.settings.resolving import AlgorithmSpec
from surefoot.tools.tuning.result import Tuned
from surefoot.tools.tuning.search import Effort, Search


def tune(
    algorithm: AlgorithmSpec = None,
    env: Any = None,
    steps: int | str | None = None,
    *,
    trials: int | str = 20,
    trial_seeds: int | str = 2,
    final_seeds: int | str = 3,
    metric: str | None = None,
    minimize: bool = False,
    space: Source | None = None,
    prune: bool = True,
    out: PathLike | None = None,
    config: Source | Sequence[Source] | None = None,
    preset: bool = True,
    env_kwargs: Mapping[str, Any] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Tuned:
    """Search for better settings. Give the result's `config` to `train` to use the winner.

    Args:
        trials: How many combinations to try, those that `out` already holds included.
        trial_seeds: Runs in each trial.
        final_seeds: Runs on new seeds that score the winner.
        metric: `reward`, `length`, `is_success` or a `log.info` key.
        minimize: Whether a lower metric is better.
        space: Lists or ranges by setting, or a file of them. Default: the algorithm's own.
        prune: Whether to stop poor trials early.
        out: The search's folder. Default: in `runs/`.
        **settings: These are held fixed. The other arguments are as for `train`.
    """
    judged_by = {"eval.metric": metric, "eval.mode": "min" if minimize else None}
    settings |= {key: value for key, value in judged_by.items() if value is not None}
    fixed = with_shorthands(settings, steps, env_kwargs)
    sizes = {"trials": trials, "trial_seeds": trial_seeds, "final_seeds": final_seeds}
    effort = Effort.parse(sizes | {"prune": prune})
    search = Search(algorithm, env, as_sources(config), fixed, space, preset=preset)
    return run_search(search, effort, None if out is None else Path(out), progress)


def run_search(search: Search, effort: Effort, out: Path | None, progress: bool) -> Tuned:
    """Run a search, if the `tune` extra is installed. Only from here on is Optuna needed."""
    import_extra("optuna", "tune", "Tuning")
    from surefoot.tools.tuning.search_loop import search_and_score

    return search_and_score(search, effort, out, progress)
