"""An Optuna study in a folder. It holds only finished trials, so a kill leaves it whole."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
from optuna import Study, Trial
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.engine import URL

from surefoot.core.errors import InputError
from surefoot.core.seeds import derive_seed
from surefoot.runs.folder import RunFolder
from surefoot.runs.format import FORMAT
from surefoot.runs.format.migrations import migrate, request_of_study
from surefoot.runs.tensor_file import check_format
from surefoot.settings.identity import RunRequest, setting_changes
from surefoot.tools.tuning.search import Search
from surefoot.tools.tuning.trials import TrialResult
from surefoot.training.trials.scoring import SLIGHT_EXCESS

STUDY_NAME = "surefoot"
BEST_FILE, RESULT_FILE = "best.json", "result.json"
RANDOM_TRIALS = 8
_FEWEST_UNSEEN = 4
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


@contextmanager
def open_study(folder: Path, search: Search, trial_seeds: int) -> Iterator[Study]:
    """The study in `folder`, locked: a new one, or one of this very search."""
    if RunFolder(folder).holds_run:
        raise InputError(f"{folder} holds a run, not a search. Choose another folder with --out.")
    with ExitStack() as stack:
        stack.enter_context(RunFolder(folder).locked())
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        file, direction = folder.expanduser().resolve() / "study.db", search.direction
        try:
            url = URL.create("sqlite", database=str(file)).render_as_string()
            storage = optuna.storages.RDBStorage(url)
            stack.callback(storage.engine.dispose)
            study = optuna.create_study(
                storage=storage, study_name=STUDY_NAME, direction=direction, load_if_exists=True
            )
        except Exception as error:  # SQLite, SQLAlchemy and Optuna each have their own.
            reason, _, _ = str(error).partition("\n")
            raise InputError(
                f"Cannot open the study in {file}: {reason}. Choose another folder with --out."
            ) from None
        design = {"space": search.space_data(), "trial_seeds": trial_seeds}
        if finished_trials(study):
            _carry_on(search, design, request_of_study(study.user_attrs), folder)
        else:
            _check_holds_no_result(folder)
            request = {"format": FORMAT} | search.request().to_data() | design
            if request != study.user_attrs.get("request"):  # With no trial, it may start again.
                optuna.delete_study(study_name=STUDY_NAME, storage=storage)
                study = optuna.create_study(
                    storage=storage, study_name=STUDY_NAME, direction=direction
                )
                study.set_user_attr("request", request)
        yield study


def _carry_on(search: Search, design: dict[str, Any], stored: dict[str, Any], folder: Path) -> None:
    """Hold a search to what its study recorded."""
    stored = migrate("study", stored, check_format(stored.pop("format"), folder))
    earlier_design = {key: stored.pop(key) for key in design}
    search.carry_on_from(earlier := RunRequest.parse(stored))
    changes = [*earlier.changes(search.settings), *setting_changes(earlier_design, design).values()]
    if changes:
        raise InputError(
            f"The search in {folder} has other settings: {changes[0]}. "
            "Use the same ones to carry it on, or another folder with --out."
        )
    later = search.request()
    if search.launch.env_object is not None and earlier.env_name != later.env_name:
        raise InputError(f"The search in {folder} is on another env. Choose another folder.")
    earlier.warn_of_other_code(later, "search")


def _check_holds_no_result(folder: Path) -> None:
    for name in (BEST_FILE, RESULT_FILE):
        if (folder.expanduser() / name).exists():
            raise InputError(
                f"{folder} holds a {name} but not the trials of its search (study.db), and a "
                "result is never overwritten. Choose another folder with --out."
            )


def history_length(index: int) -> int:
    """How many trials the sampler learns from when it draws this one.

    It leaves out the latest ones, finished or not, so that they can run at the same time as this.
    """
    return 0 if index < RANDOM_TRIALS else index - max(_FEWEST_UNSEEN, index // 3)


def draw(search: Search, index: int, finished: Sequence[FrozenTrial]) -> Trial:
    """A trial with its `settings`, by TPE. Neither timing, cores nor a kill changes them."""
    sampler = optuna.samplers.TPESampler(
        seed=derive_seed(search.settings.seed, "trial", index),
        n_startup_trials=history_length(RANDOM_TRIALS),
    )
    study = optuna.create_study(sampler=sampler, direction=search.direction)
    study.add_trials(finished[: history_length(index)])
    trial = study.ask()
    settings = {key: entry.draw(trial, key) for key, entry in search.space.items()}
    trial.set_user_attr("settings", settings)
    return trial


def add_trial(study: Study, drawn: Trial, result: TrialResult) -> FrozenTrial:
    """Store a finished trial, in one transaction."""
    facts: dict[str, Any] = {**drawn.user_attrs, "outcome": result.outcome, "scores": result.scores}
    if result.outcome == "complete":
        facts["score"], facts["excess"] = fmean(result.scores), fmean(result.excesses)
        facts["has_metric"] = result.has_metric
    if result.error is not None:
        facts["error"] = result.error
    trial = optuna.create_trial(
        state=_STATES[result.outcome],
        value=facts.get("score"),
        params=drawn.params,
        distributions=drawn.distributions,
        intermediate_values=dict(result.curve),
        user_attrs=facts,
    )
    study.add_trial(trial)
    return finished_trials(study)[-1]


def finished_trials(study: Study) -> list[FrozenTrial]:
    """A study's finished trials. An older study also holds those that a kill cut off."""
    trials = study.get_trials(deepcopy=False)
    return [own for own in trials if own.state.is_finished() and "outcome" in own.user_attrs]


def complete_trials(finished: Iterable[FrozenTrial]) -> list[FrozenTrial]:
    """The trials that were neither pruned nor failed."""
    return [trial for trial in finished if trial.state == TrialState.COMPLETE]


def best_trial(study: Study) -> FrozenTrial:
    """The best trial among those that came about as near to the limits as any."""
    complete = complete_trials(finished_trials(study))
    excesses = [own.user_attrs.get("excess", 0.0) for own in complete]
    most = min(excesses) + SLIGHT_EXCESS
    near = [own for own, excess in zip(complete, excesses, strict=True) if excess <= most]
    pick = max if study.direction.name == "MAXIMIZE" else min
    return pick(near, key=lambda own: own.values[0])
