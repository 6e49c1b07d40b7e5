"""`surefoot.diagnose`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from surefoot.core.display import Shown
from surefoot.core.errors import InputError
from surefoot.envs.spaces.pair import Spaces
from surefoot.runs.logs.tables import FIRST_COLUMNS
from surefoot.runs.tensor_file import UnreadableError, read_outline
from surefoot.tools.analysis.groups import find_groups
from surefoot.training.diagnosis.findings import Finding, findings_of
from surefoot.training.diagnosis.logs import Logs
from surefoot.training.diagnosis.outcomes import doubts


class Findings(Shown, list[Finding]):
    """A list that shows as numbered paragraphs. An empty one says what the logs cannot tell."""

    _doubts: Sequence[str] = ()
    _has_baseline = True

    def to_data(self) -> dict[str, Any]:
        """What `--json` prints."""
        doubts = {"doubts": self._doubts} if self._doubts else {}
        return {"findings": [*map(asdict, self)], **doubts}

    def to_text(self) -> str:
        if self:
            return "\n".join(
                f"{n}. {own.message}\n   {own.remedy}" for n, own in enumerate(self, 1)
            )
        if self._doubts:
            return "\n".join(["No problems show, but that leaves doubts:", *self._doubts])
        if self._has_baseline:
            return "No problems found."
        return "No problems found. The logs cannot show how good the policy is: give a --baseline."


def diagnose(run: Any) -> Findings:
    """What went wrong in a run or a run's folder, with the worst first. A healthy run gives [].

    Each finding has a `kind`, a `message` with the evidence, and a `remedy`.
    """
    logged, *others = (each for group in find_groups(run) for each in group.runs)
    if others:
        raise InputError(f"That is {1 + len(others)} runs. Give one, such as {logged.name}.")
    folder, record, spaces, info_keys = logged.folder, logged.record, None, None
    tables = {name: logged.table(name) for name in FIRST_COLUMNS}
    if not (any(tables.values()) or record.diverged_at is not None):
        raise InputError(f"{logged.name} has logged nothing yet, so there is nothing to diagnose.")
    teams: dict[str, Spaces] = {}
    was_loaded = bool(folder and folder.start_file.exists())
    if hasattr(run, "policy"):
        from surefoot.training.result import logs_of  # It brings JAX, which that run already has.

        logs = logs_of(run, was_loaded)
    else:
        with suppress(UnreadableError):  # The logs alone tell most of it.
            assert folder is not None
            policy = read_outline(folder.policy_file, "policy")
            spaces = Spaces.from_data(policy["spaces"])
            teams = {
                x: Spaces.from_data(own["spaces"]) for x, own in policy.get("teams", {}).items()
            }
            info_keys = policy["info_keys"] if policy["steps"] else None
        best_score = (record.best_score or {}).get("figures", {})
        facts = was_loaded, record.diverged_at, best_score, record.data_scores or {}, info_keys
        logs = Logs(logged.config, tables, spaces, *facts, teams)
    found = Findings(findings_of(logs))
    found._doubts = [] if found else list(doubts(logs))
    found._has_baseline = logs.has_baseline
    return found
