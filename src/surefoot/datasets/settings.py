"""Where a run's data comes from, and which columns of a table hold what."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from surefoot.config.rules import is_rule, rule_name
from surefoot.config.settings import Count, CountOrZero, Settings, setting

MINARI = "minari:"
Kind = Literal["table", "minari", "rule"]


def kind_of(source: Any) -> Kind:
    """What a source names. It imports and opens nothing."""
    if isinstance(source, str) and source.lower().startswith(MINARI):
        return "minari"
    is_a_file = isinstance(source, str) and source.lower().endswith((".csv", ".tsv", ".txt"))
    return "rule" if is_rule(source) and not is_a_file else "table"


def _source_name(source: Any) -> str:
    if not (isinstance(source, str | os.PathLike) or callable(source)):
        raise ValueError(
            "it must be a CSV file's path, minari:ID or a rule. Save a DataFrame with to_csv first"
        )
    match kind_of(source):
        case "rule":
            return rule_name(source)
        case "minari":
            return MINARI + str(source)[len(MINARI) :]
    return str(Path(str(source)).expanduser().absolute())


def _as_list(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


Columns = Annotated[tuple[str, ...], BeforeValidator(_as_list)]


class DataSettings(Settings):
    """A column that is not named here is looked for under the name that a trace gives it."""

    source: Annotated[str, BeforeValidator(_source_name)] | None = setting(
        None, "A CSV file, `minari:ID`, or a rule to play. `data=SOURCE` is short for this."
    )
    observation: Columns = setting((), "A column for each number of the observation, in its order.")
    action: Columns = setting((), "The same for the action.")
    mask: Columns = setting((), "A column for each option of a discrete action: 1 where allowed.")
    reward: str | None = setting(None, "The column of the reward that the row's action earned.")
    episode: str | None = setting(None, "The column that tells episodes apart.")
    terminated: str | None = setting(None, "The column that is true where the task really ended.")
    truncated: str | None = setting(None, "The column that is true where an episode was cut short.")
    decimal: Literal[".", ","] | None = setting(None, "The decimal mark. Unset: as the cells show.")
    episodes: Count | None = setting(
        None,
        "How many episodes a rule plays. Unset: at least 100, and enough for 20,000 steps.",
    )
    cloning_steps: CountOrZero = setting(
        5000, "Gradient steps in which an online algorithm's policy clones the data."
    )
