"""Sending a run's logs to Weights & Biases."""

from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from surefoot.core.errors import InputError, import_extra
from surefoot.runs.logs.tables import Table
from surefoot.runs.logs.tensorboard import thinned_rows


def import_wandb() -> ModuleType:
    """The library, or the error that says how to install it."""
    return import_extra("wandb", "wandb", "log.to: [wandb]")


class WandbLog:
    """A W&B run that gets the same rows as TensorBoard. W&B's own variables choose the rest."""

    def __init__(
        self, run_id: str, folder: Path | None, config: dict[str, Any], tables: Mapping[str, Table]
    ) -> None:
        wandb = import_wandb()
        self._tables, self._next_rows = tables, {name: len(rows) for name, rows in tables.items()}
        try:
            self._run = wandb.init(
                id=run_id,
                resume="allow",
                name=folder and folder.name,
                dir=folder,
                reinit="create_new",
                settings=wandb.Settings(console="off", quiet=True),
            )
        except wandb.Error as error:
            raise InputError(
                f"Cannot log to Weights & Biases: {error} Log in, or set WANDB_MODE=offline."
            ) from None
        self._run.config.update(config, allow_val_change=True)
        # W&B's own step only counts up, and a resumed run may go back to its checkpoint.
        self._run.define_metric("*", step_metric="step")

    def flush(self) -> None:
        """Send the new rows."""
        for step, values in thinned_rows(self._tables, self._next_rows):
            self._run.log({"step": step, **values})

    def close(self) -> None:
        """Send what is left, and finish."""
        self.flush()
        self._run.finish()
