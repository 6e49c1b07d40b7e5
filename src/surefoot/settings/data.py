"""Where a run's data comes from, and which columns of a table hold what."""

import os
import re
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, StrictBool

from surefoot.core.config.logs_in_memory import LogInMemory, is_label
from surefoot.core.config.settings import Count, CountOrZero, Settings, setting
from surefoot.core.naming.paths import full_path, is_on_a_share
from surefoot.core.naming.rules import is_rule, rule_name
from surefoot.runs.folder import RunFolder

MINARI = "minari:"
Kind = Literal["table", "minari", "rule", "policy"]
_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".bz2", ".xz", ".npz", ".parquet", ".pq", ".xlsx")


def kind_of(source: Any) -> Kind:
    """What a source names. It imports and opens nothing."""
    if isinstance(source, str) and source.lower().startswith(MINARI):
        return "minari"
    if isinstance(source, str) and (
        source.endswith(".safetensors") or source.startswith("<policy")
    ):
        return "policy"
    is_a_file = isinstance(source, str) and source.lower().endswith(_SUFFIXES)
    return "rule" if is_rule(source) and not is_a_file else "table"


def is_played(source: Any) -> bool:
    """Whether it is a rule or a policy, which makes its data in the env."""
    return kind_of(source) in ("rule", "policy")


def _source_name(source: Any) -> str:
    if isinstance(source, LogInMemory):
        return source.offer()
    if isinstance(source, str) and is_label(source):
        return source
    if not (isinstance(source, str | os.PathLike) or callable(source)):
        raise ValueError(
            "it must be a file's path, minari:ID, a rule or a run's folder; or else a DataFrame, a "
            "dict of arrays or a policy, given to train as data="
        )
    match kind_of(source):
        case "rule":
            return rule_name(source)
        case "minari":
            return MINARI + str(source)[len(MINARI) :]
    if is_on_a_share(path := full_path(str(source))):
        return str(path)
    folder = RunFolder(path)
    policy = path / folder.policy_file.name  # Of a run, a cluster's node has only this.
    return str(policy if folder.holds_run or RunFolder(policy).is_copy else path)


def as_names(names: object) -> tuple[str, ...]:
    """The columns that a setting names: none, one or several."""
    return (names,) if isinstance(names, str) else names if isinstance(names, tuple) else ()


def _as_name(name: Any) -> Any:
    """A DataFrame's columns may be numbers."""
    return str(name) if type(name) is int else name


def _as_list(names: Any) -> Any:
    names = names.tolist() if hasattr(names, "tolist") else names
    if isinstance(names, list | tuple | range):
        return [_as_name(name) for name in names]
    return [_as_name(names)] if isinstance(names, str | int) else names


def _as_labels(given: Any) -> Any:
    """Words in a list, or with their numbers; or either of those for each column."""
    if isinstance(given, str):
        given = given.split(",")
    if hasattr(given, "tolist") or isinstance(given, list | tuple):
        words = [str(word).strip() for word in given]
        if len(set(words)) < len(words):
            raise ValueError("it must have each word once")
        return words
    if not isinstance(given, Mapping):
        raise ValueError(
            "it must be a list of words, or map words to numbers, or columns to either"
        )
    labels: dict[str, Any] = {}
    for key, value in given.items():
        if isinstance(value, Real):
            labels[str(key)] = float(value)
        elif isinstance(value, str) and re.fullmatch(r"-?\d+", str(key)) and "," not in value:
            labels[value] = float(key)  # The other way round, as in {0: idle}.
        elif isinstance(own := _as_labels(value), list) or is_by_word(own):
            labels[str(key)] = own
        else:  # The command line nests a name with a point in it.
            labels |= {f"{key}.{inner}": words for inner, words in own.items()}
    if len({isinstance(value, float) for value in labels.values()}) > 1:
        raise ValueError("it must have either words or columns as its keys, and not both")
    return labels


def is_by_word(labels: Mapping[str, object]) -> bool:
    """Whether the keys of some labels are words, and not columns."""
    return all(isinstance(value, float) for value in labels.values())


Name = Annotated[str, BeforeValidator(_as_name)]
Columns = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
Words = list[str] | dict[str, float]
Labels = Annotated[Words | dict[str, Words], BeforeValidator(_as_labels)]


class DataSettings(Settings):
    """A column that is not named here is looked for under its usual names."""

    source: Annotated[str, BeforeValidator(_source_name)] | None = setting(
        None,
        "A log (a file, a DataFrame or a dict of arrays), `minari:ID`, or a rule or a policy to "
        "play. `data=SOURCE` is short for this.",
    )
    observation: Columns = setting((), "A column for each number of the observation, in its order.")
    action: Columns = setting((), "The same for the action.")
    mask: Columns = setting((), "A column for each option of a discrete action: 1 where allowed.")
    reward: Name | None = setting(None, "The column of the reward that the row's action earned.")
    episode: Name | tuple[Name, ...] | None = setting(
        None, "The column, or the columns, that tell episodes apart."
    )
    time: Name | tuple[Name, ...] | Literal[False] | None = setting(
        None,
        "The column, or the columns, that order the rows. `false`: as they come. "
        "Unset: a column such as `step`, `timestamp` or `date`, if there is one.",
    )
    terminated: StrictBool | Name | None = setting(
        None,
        "The column that is true where the task really ended. With no such column, `true` or "
        "`false` says whether it did at each episode's last row.",
    )
    truncated: Name | None = setting(
        None, "The column that is true where an episode was cut short."
    )
    labels: Labels | None = setting(
        None,
        "What words stand for, by column: `{order: [none, small, large]}` in the order of a "
        "Discrete's values, or `{order: {none: 0, small: 1}}`. With no column: in any column.",
    )
    decimal: Literal[".", ","] | None = setting(None, "The decimal mark. Unset: as the cells show.")
    episodes: Count | None = setting(
        None,
        "How many episodes a rule plays. Unset: at least 100, and enough for 20,000 steps.",
    )
    cloning_steps: CountOrZero = setting(
        5000, "Gradient steps in which an online algorithm's policy clones the data."
    )
