"""An Optuna study in a folder, which survives a kill and belongs to one process at a time."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from surefoot.core.config.merging import differences, flatten, within
from surefoot.core.errors import InputError, import_extra
from surefoot.runs.folder import RunFolder

STUDY_NAME = "surefoot"
BEST_FILE, RESULT_FILE = "best.json", "result.json"
OUTCOME = "outcome"  # A trial's attribute: complete, pruned or failed. Without it, it was cut off.


@contextmanager
def open_study(folder: Path, direction: str) -> Iterator[Any]:
    """The study in `folder`, new or carried on."""
    optuna = import_extra("optuna", "tune", "Tuning")
    from sqlalchemy.engine import URL

    if RunFolder(folder).holds_run:
        raise InputError(f"{folder} holds a run, not a search. Choose another folder with --out.")
    with ExitStack() as stack:
        stack.enter_context(RunFolder(folder).locked())
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        file = folder.expanduser().resolve() / "study.db"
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
        if not finished_trials(study):  # Nothing is lost by starting again, perhaps differently.
            _check_holds_no_result(folder)
            optuna.delete_study(study_name=STUDY_NAME, storage=storage)
            study = optuna.create_study(storage=storage, study_name=STUDY_NAME, direction=direction)
        _requeue_unfinished(optuna, study)
        yield study


def finished_trials(study: Any) -> list[Any]:
    """The trials that came to an end by themselves."""
    return [t for t in study.trials if t.state.is_finished() and OUTCOME in t.user_attrs]


def _check_holds_no_result(folder: Path) -> None:
    for name in (BEST_FILE, RESULT_FILE):
        if (folder.expanduser() / name).exists():
            raise InputError(
                f"{folder} holds a {name} but not the trials of its search (study.db), and a "
                "result is never overwritten. Choose another folder with --out."
            )


def check_same(folder: Path, stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Refuse to carry on a search with other settings."""
    for key, change in differences(stored, json.loads(json.dumps(given))).items():
        # A setting that a later version added is absent from an older study.
        if any(within(old, key) for old in flatten(stored)) or within(key, "space", "env.kwargs"):
            raise InputError(
                f"The search in {folder} has other settings: {change}. "
                "Use the same ones to carry it on, or another folder with --out."
            )


def _requeue_unfinished(optuna: Any, study: Any) -> None:
    """We hold the lock, so a trial that seems to be running has lost its process."""
    states = optuna.trial.TrialState
    for trial in study.get_trials(states=[states.RUNNING]):
        if OUTCOME in trial.user_attrs:  # Killed between noting its outcome and closing it.
            close_trial(study, trial)
        else:
            study.tell(trial.number, state=states.FAIL)
            study.enqueue_trial(trial.params)


def close_trial(study: Any, trial: Any) -> None:
    """Give a trial the state that its attributes call for."""
    from optuna.trial import TrialState as State

    states = {"complete": State.COMPLETE, "pruned": State.PRUNED, "failed": State.FAIL}
    study.tell(trial.number, trial.user_attrs.get("score"), states[trial.user_attrs[OUTCOME]])
