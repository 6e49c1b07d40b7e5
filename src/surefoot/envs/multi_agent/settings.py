"""The `agents` section of a run's settings."""

import os
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from surefoot.core.config.settings import Settings, setting
from surefoot.core.naming.paths import full_path, is_on_a_share
from surefoot.core.naming.rules import RANDOM, is_rule, rule_name
from surefoot.envs.multi_agent.teams import check_teams

PAST = "past"
_IN_MEMORY = "<policy in memory {}>"
policies_in_memory: dict[str, Any] = {}
"""Each `Policy` object that was given as `others`, by the name that the settings hold."""


def kind_of_others(others: Any) -> Literal["random", "past", "rule", "run"]:
    """What a value of `agents.others` names. It imports nothing."""
    if others is None or str(others).lower() in (RANDOM, PAST):
        return "past" if str(others).lower() == PAST else "random"
    if is_rule(others) and (is_on_a_share(str(others)) or not os.path.lexists(str(others))):
        return "rule"
    return "run"


def _others_name(others: Any) -> str:
    others = getattr(others, "folder", None) or getattr(others, "policy", others)  # From a `Run`.
    if hasattr(others, "act_batch"):
        name = _IN_MEMORY.format(id(others))
        policies_in_memory[name] = others
        return name
    if not (isinstance(others, str | os.PathLike) or callable(others)):
        raise ValueError("it must be random, past, a rule, a policy, or a run's folder")
    if (kind := kind_of_others(others)) == "rule":
        return rule_name(others)
    if kind != "run":
        return kind
    return str(others) if is_in_memory(others) else str(full_path(str(others)))


def is_in_memory(others: Any) -> bool:
    """Whether it names a policy that was given as an object."""
    return str(others).startswith(_IN_MEMORY.partition("{")[0])


def _as_names(names: Any) -> Any:
    """An agent's name may be a number."""
    names = [names] if isinstance(names, str | int) else names
    return [*map(str, names)] if isinstance(names, list | tuple) else names


AgentNames = Annotated[tuple[str, ...], BeforeValidator(_as_names)]


class AgentsSettings(Settings):
    """For a PettingZoo env: who learns, and who plays the other agents."""

    learn: AgentNames = setting(
        (), "The agents that learn. Unset: all at once; with `others`, one in each episode."
    )
    policies: Annotated[dict[str, AgentNames], AfterValidator(check_teams)] | None = setting(
        None,
        "Teams that each learn a policy of their own, as `{name: [agents]}`. Unset: agents share "
        "a policy if their spaces are the same.",
    )
    others: Annotated[str, BeforeValidator(_others_name)] | None = setting(
        None,
        "Who plays the rest: `random`, `past` (earlier policies), `file.py:function` or a run.",
    )
    central_critic: bool = setting(False, "Show the critic the env's `state()` as well.")
    competitive: bool | None = setting(
        None,
        "Whether one agent's gain is another's loss, so that evaluation counts wins against an "
        "opponent. Unset: as random play shows.",
    )

    @property
    def learners(self) -> tuple[str, ...]:
        """`learn`, or else the teams' agents if `others` is there to play the rest."""
        teams = self.policies.values() if self.policies and self.others else ()
        return self.learn or tuple(agent for own in teams for agent in own)

    @property
    def are_given(self) -> bool:
        """Whether any differs from its default. A run on a PettingZoo env stores `competitive`."""
        return self != AgentsSettings()
