"""The one check that keeps someone else's run from doing anything that the user has not named."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from surefoot.core.config.logs_in_memory import is_label
from surefoot.core.errors import InputError
from surefoot.core.naming.classes import absolute_name
from surefoot.core.naming.paths import is_on_a_share
from surefoot.core.naming.rules import RANDOM
from surefoot.envs.making.names import is_users_code
from surefoot.envs.multi_agent.settings import kind_of_others
from surefoot.envs.wrappers.chain import foreign_wrappers
from surefoot.settings.data import kind_of


@dataclass(frozen=True)
class _Risk:
    """A setting that can make Surefoot run code, read a file or contact a service."""

    role: str
    names_in: Callable[[Any], list[Any]]  # Those in a value that need trust, as they resolve.
    remedy: str
    effect: str = "loading it would run that code"


def _env_code(name: Any) -> list[str]:
    name = absolute_name(str(name))
    return [name] if is_users_code(name) else []


def _wrapper_code(entries: Any) -> list[str]:
    try:
        return foreign_wrappers(entries)
    except (ValueError, TypeError) as error:
        raise InputError(f"The stored env.wrappers cannot be read: {error}.") from None


_RISKS = {
    "algorithm.name": _Risk(
        "algorithm",
        lambda name: [name] if ":" in str(name) else [],
        "algorithm= (ALGORITHM, or --set algorithm.name=...)",
    ),
    "network.custom": _Risk("network", lambda name: [name], "network= (--set network.custom=...)"),
    "env.id": _Risk("env", _env_code, "env= (ENV, or --env)"),
    "env.wrappers": _Risk("wrapper", _wrapper_code, "wrappers= (--set wrappers=...)"),
    "eval.baseline": _Risk(
        "rule",
        lambda name: [] if name == RANDOM else [name],
        "baseline= (--baseline; --set eval.baseline=null drops it)",
    ),
    "improve": _Risk("rule", lambda name: [name], "improve= (--set improve=...)"),
    "data.source": _Risk(
        "rule",
        lambda name: [name] if kind_of(name) == "rule" and str(name).lower() != RANDOM else [],
        "data= (--set data=...)",
    ),
    "agents.others": _Risk(
        "rule",
        lambda name: [name] if kind_of_others(name) == "rule" else [],
        "agents= (--set agents.others=...)",
    ),
    "ray": _Risk(
        "Ray cluster",
        lambda address: [] if address == "local" else [address],
        "ray= (--set ray=ADDRESS; ray=null runs the workers here)",
        "resuming a run that is not known to be yours would connect to it",
    ),
    "log.to": _Risk(
        "service",
        list,
        'log= (--set "log.to=[wandb]"; "log.to=[]" sends nothing)',
        "resuming a run that is not known to be yours would send its logs there",
    ),
}
# Two of those settings may name a file in place of a rule.
_FILE_RISKS = {
    "data.source": _Risk(
        "data",
        lambda name: [] if kind_of(name) == "rule" or is_label(str(name)) else [name],
        _RISKS["data.source"].remedy,
        "resuming before the first checkpoint would read it",
    ),
    "agents.others": _Risk(
        "opponent",
        lambda name: [name] if is_on_a_share(str(name)) else [],
        _RISKS["agents.others"].remedy,
        "opening it would sign in to that host",
    ),
}
CLASSES = ("algorithm.name", "network.custom")
"""What merely checking the settings imports."""
RULES = ("improve", "eval.baseline", "data.source", "agents.others")
CODE = (*CLASSES, "env.id", "env.wrappers", *RULES)
SERVICES = ("ray", "log.to")


def risky_names(settings: Mapping[str, Any], key: str) -> list[Any]:
    """The code or the services that nested `settings` name at one of the keys above."""
    return _names(settings, key, _RISKS[key])


def _names(settings: Mapping[str, Any], key: str, risk: _Risk) -> list[Any]:
    value: Any = settings
    for part in key.split("."):
        value = value.get(part) if isinstance(value, Mapping) else None
    return risk.names_in(value) if value else []


def check_trust(
    stored: Mapping[str, Any], keys: Collection[str], named: Collection[str], trust: bool
) -> None:
    """Refuse what `stored` names at `keys`, which are about to be used, unless it is `named` anew.

    Give it the settings as they will be used: nested, and with no short forms.
    """
    if trust:
        return
    for key, risk in (*_RISKS.items(), *_FILE_RISKS.items()):
        if key in keys and key not in named and (names := _names(stored, key, risk)):
            raise InputError(
                f"The stored settings name the {risk.role} {names[0]!r:.400}, and {risk.effect}. "
                f"If you trust it, pass trust=True (--trust), or name it again with {risk.remedy}."
            )
