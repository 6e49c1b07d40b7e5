"""`surefoot.diagnose`."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from surefoot.analysis.groups import find_groups
from surefoot.diagnosis.findings import Finding, findings_of
from surefoot.diagnosis.logs import Logs
from surefoot.display import Shown
from surefoot.errors import InputError
from surefoot.runs.logs.tables import FIRST_COLUMNS
from surefoot.runs.tensor_file import UnreadableError, read_outline
from surefoot.spaces.pair import Spaces


class Findings(Shown, list[Finding]):
    """A list that shows as numbered paragraphs."""

    def to_data(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"findings": [*map(asdict, self)]}

    def to_text(self) -> str:
        paragraphs = (f"{n}. {each.message}\n   {each.remedy}" for n, each in enumerate(self, 1))
        return "\n".join(paragraphs) or "No problems found."


def diagnose(run: Any) -> Findings:
    """What went wrong in a run or a run's folder, with the worst first. A healthy run gives [].

    Each finding has a `kind`, a `message` with the evidence, and a `remedy`.
    """
    logged, *others = (each for group in find_groups(run) for each in group.runs)
    if others:
        raise InputError(f"That is {1 + len(others)} runs. Give one, such as {logged.name}.")
    folder, spaces = logged.folder, None
    if hasattr(run, "policy"):
        spaces = Spaces(run.policy.observation_space, run.policy.action_space)
    elif folder:
        with suppress(UnreadableError):  # The logs alone tell most of it.
            spaces = Spaces.from_data(read_outline(folder.policy_file, "policy")["spaces"])
    tables = {name: logged.table(name) for name in FIRST_COLUMNS}
    if not (any(tables.values()) or logged.record.diverged_at is not None):
        raise InputError(f"{logged.name} has logged nothing yet, so there is nothing to diagnose.")
    began_trained = bool(folder and folder.start_file.exists())
    logs = Logs(logged.config, tables, spaces, began_trained, logged.record.diverged_at)
    return Findings(findings_of(logs))
