"""What is wrong with a run, each with the settings that would fix it."""

import math
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from surefoot.core.processes.shell import assignment, command_line
from surefoot.envs.durations import gamma_for
from surefoot.training.diagnosis.faults import FAULTS, no_progress
from surefoot.training.diagnosis.logs import Logs
from surefoot.training.diagnosis.outcomes import OUTCOMES

_DISCOUNTS = (0.9, 0.99, 0.999)
# What another finding explains, or gives the opposite advice to.
_OVERRULED = {
    "vanishing-discount": ("short-discount",),
    "overfitted": ("greedy-gap", "still-improving", "behind-baseline", "no-better-than-random"),
}


@dataclass(frozen=True)
class Finding:
    """Something that went wrong, with the evidence in its `message`."""

    kind: str
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}"


def findings_of(logs: Logs) -> list[Finding]:
    """What is wrong with a run, with the worst first. A healthy run has no findings."""
    found = {kind: message for kind, test in FAULTS.items() if (message := _found(test, logs))}
    if logs.gives_up_reward:
        found.pop("late-collapse", None)
    if "no-reward" in found:  # With nothing to learn from, the other symptoms mean nothing.
        certain = ("diverging-values", "vanishing-discount", "no-reward")
        found = {kind: found[kind] for kind in found if kind in certain}
    if not found and (message := no_progress(logs)):
        found = {"no-progress": message}
    found |= {kind: message for kind, test in OUTCOMES.items() if (message := test(logs))}
    for kind in [other for own in found for other in _OVERRULED.get(own, ())]:
        found.pop(kind, None)
    return [
        Finding(kind, found[kind], _remedy(kind, logs)) for kind in _remedies() if kind in found
    ]


def _found(test: Callable[[Logs], str | None], logs: Logs) -> str | None:
    """What a test finds in the whole run, or else in one of its teams."""
    by_team = (f"In the team '{x}': {said}" for x, own in logs.teams.items() if (said := test(own)))
    return test(logs) or next(by_team, None)


@cache
def _remedies() -> dict[str, Any]:
    return tomllib.loads((files(__package__) / "remedies.toml").read_text("utf-8"))


def _remedy(kind: str, logs: Logs) -> str:
    remedy, flags = _remedies()[kind], []
    for section, changes in remedy.get("change", {}).items():
        is_section = isinstance(logs.config[section], dict)
        for name, change in changes.items() if is_section else [(section, changes)]:
            key = f"{section}.{name}" if is_section else name
            if key == "data.cloning_steps" and logs.is_offline:  # Its whole run is the cloning.
                key, name = "steps", "steps"
            if key not in logs.settings or (section == "network" and not _has_network(logs)):
                continue
            value = _changed(logs.settings[key], change, logs)
            if key == "algorithm.gamma" and logs.settings.get("env.step_time"):
                value = _changed_for_a_step(change, logs)
            if value != logs.settings[key]:
                flags.append(command_line("--set", assignment(name, value)))
    words = [f"Train again with {' '.join(flags)}."] if flags else []
    return " ".join([*words, *filter(None, [remedy.get("advice")])]) or "Try 'surefoot tune'."


def _has_network(logs: Logs) -> bool:
    return any(logs.settings.get(f"network.{key}") is not None for key in ("hidden", "layers"))


def _changed_for_a_step(change: dict[str, Any], logs: Logs) -> float:
    """Remedies speak of the discount over a step, and `gamma` is for a unit of time."""
    wanted = _changed(logs.step_discount, change, logs)
    if wanted == logs.step_discount:
        return logs.settings["algorithm.gamma"]
    return gamma_for(wanted, logs.step_time)


def _changed(value: Any, change: dict[str, Any], logs: Logs) -> Any:
    if change.get("only_for_box") and not (logs.spaces and logs.spaces.action.n_reals):
        return value
    if "value" in change:
        return change["value"]
    if change.get("fitting_episodes"):
        longer = [gamma for gamma in _DISCOUNTS if gamma > value] or [value]
        return next((gamma for gamma in longer if 1 - gamma < 2 / logs.length), longer[-1])
    if isinstance(value, dict):  # A schedule: what matters is its highest level.
        levels = [value.get("start"), value.get("end"), *(v for _, v in value.get("points", ()))]
        number = max(level for level in levels if level is not None)
    elif isinstance(value, int | float):
        number = value
    else:
        return value
    wanted = max(number * change.get("times", 1), change.get("at_least", -math.inf))
    wanted = min(wanted, change.get("at_most", math.inf))
    wanted = wanted if isinstance(wanted, int) or wanted == number else float(f"{wanted:.3g}")
    falls = isinstance(value, dict) and value.get("end") == 0
    if change.get("falling") and falls and wanted == number:
        wanted = float(f"{wanted / 3:.3g}")
    if change.get("falling") or (falls and wanted != number):
        return {"type": "linear", "start": wanted, "end": 0}
    return value if wanted == number else wanted
