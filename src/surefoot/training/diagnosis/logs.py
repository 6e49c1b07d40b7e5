"""A run's logs, and what they say about its progress."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from surefoot.core.config.merging import flatten
from surefoot.core.statistics import SampleMean
from surefoot.envs.episode_statistics import SUCCESS
from surefoot.envs.multi_agent.scoring import AGENTS_REWARD
from surefoot.envs.multi_agent.settings import PAST
from surefoot.envs.spaces.pair import Spaces
from surefoot.runs.logs.limits import logged_standings, unseen_keys
from surefoot.runs.logs.tables import FIRST_COLUMNS, Table, measure_column

FEWEST_EPISODES = 20


def evaluation_column(metric: str) -> str:
    """The column of a run's evaluations that holds an `eval.metric`."""
    return {"reward": "mean", "length": "length"}.get(metric) or measure_column(metric)


def _renamed(table: Table, names: Mapping[str, str]) -> Table:
    """The rows that have any of some columns, which take the place of those with the new names."""
    columns = {name: table.column(name) for name in table.columns}
    own = {new: columns[old] for old, new in names.items() if old in columns}
    rows = np.isfinite([np.full(len(table), np.nan), *own.values()]).any(0)
    return Table.of({name: values[rows] for name, values in (columns | own).items()})


@dataclass(frozen=True)
class Verdict:
    """The best policy beside its baseline, with the 95% interval of how much better it is."""

    metric: str
    ours: float
    theirs: float
    least_gain: float
    most_gain: float

    def __str__(self) -> str:
        return f"{self.metric} {self.ours:.4g} against {self.theirs:.4g}"


@dataclass(frozen=True)
class Logs:
    """A run's settings and logs, for its diagnosis. `spaces` is None if it has no policy yet."""

    config: dict[str, Any]
    tables: Mapping[str, Table]
    spaces: Spaces | None
    was_loaded: bool = False  # Whether it started from another policy.
    diverged_at: int | None = None
    best_score: Mapping[str, float] = field(default_factory=dict)  # Its figures on fresh episodes.
    data_scores: Mapping[str, Any] = field(default_factory=dict)  # Of the data, chance and a clone.
    info_keys: Collection[str] | None = None  # Those that the env gave; None if not yet known.
    team_spaces: Mapping[str, Spaces] = field(default_factory=dict)

    @cached_property
    def teams(self) -> dict[str, "Logs"]:
        """Each team's own training rewards and statistics, as if it had a run to itself."""
        return {
            team: replace(self, tables=self._tables_of(team), spaces=spaces, team_spaces={})
            for team, spaces in self.team_spaces.items()
        }

    def _tables_of(self, team: str) -> dict[str, Table]:
        prefix, updates = f"{team}/", self.tables["updates"]
        own = {x: x.removeprefix(prefix) for x in updates.columns if x.startswith(prefix)}
        return {
            "episodes": _renamed(self.tables["episodes"], {AGENTS_REWARD + team: "reward"}),
            "updates": _renamed(updates, own),
            "evals": Table(FIRST_COLUMNS["evals"]),
        }

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The run's settings by dotted key, with each schedule whole."""
        own = {f"algorithm.{key}": value for key, value in self.config["algorithm"].items()}
        return flatten(self.config) | own

    @property
    def limits(self) -> dict[str, float]:
        """The run's `limits`."""
        return self.config.get("limits") or {}

    @property
    def metric(self) -> str:
        """What the run judges a policy by."""
        return self.settings.get("eval.metric", "reward")

    @property
    def metric_column(self) -> str:
        """The evaluations' column that holds the metric."""
        return evaluation_column(self.metric)

    @property
    def sign(self) -> int:
        """1 if more of the metric is better, and -1 if less is."""
        return -1 if self.settings.get("eval.mode") == "min" else 1

    @property
    def has_baseline(self) -> bool:
        """Whether it was compared with a rule, which may be the one that it improves."""
        return any(map(self.settings.get, ("eval.baseline", "improve")))

    @property
    def began_trained(self) -> bool:
        """Whether it started from another policy, a clone or a rule."""
        return self.was_loaded or any(map(self.settings.get, ("data.source", "improve")))

    @property
    def is_offline(self) -> bool:
        """Whether it learned from data, and took no step of its own."""
        name = self.settings["algorithm.name"]
        may_be = name in ("bc", "iql") or ":" in name  # A user's class is not imported to ask.
        return may_be and bool(self.settings.get("data.source")) and not self.tables["episodes"]

    @property
    def unseen(self) -> list[str]:
        """The keys of `info` that it asked for, and that none of its episodes gave."""
        if self.info_keys is None or not (self.tables["episodes"] or self.tables["evals"]):
            return []
        asked = [*self.config.get("log", {}).get("info", ())]
        if self.metric == SUCCESS:
            asked.append(SUCCESS)
        return unseen_keys(dict.fromkeys(asked), self.tables, self.info_keys)

    @cached_property
    def verdict(self) -> Verdict | None:
        """The comparison with the baseline that training ended with, if there was one."""
        score = self.best_score
        if "baseline_reward" not in score:
            return None
        metric = self.metric if f"baseline_{self.metric}" in score else "reward"
        sign = self.sign if metric == self.metric else 1
        ends = score.get("difference_low", -math.inf), score.get("difference_high", math.inf)
        least, most = sorted(sign * end for end in ends)
        return Verdict(metric, score[metric], score[f"baseline_{metric}"], least, most)

    def column(self, table: str, name: str) -> np.ndarray:
        """A column's finite values; none if it was never logged."""
        own = self.tables[table]
        values = own.column(name) if name in own.columns else np.zeros(0)
        return values[np.isfinite(values)]

    def lately(self, statistic: str) -> float:
        """A statistic's median over the last quarter of the updates, or NaN."""
        values = self.column("updates", statistic)
        return float(np.median(values[len(values) * 3 // 4 :])) if len(values) else math.nan

    @cached_property
    def steps(self) -> int:
        """The last step in any log."""
        return int(max(self.column(name, "step").max(initial=0) for name in self.tables))

    @cached_property
    def rewards(self) -> np.ndarray:
        """Each training episode's reward. In self-play they say nothing, so there are none."""
        rewards = self.column("episodes", "reward")
        return rewards[:0] if self.plays_itself else rewards

    @property
    def plays_itself(self) -> bool:
        """Whether it trained in a contest against its own present or past."""
        agents = self.config.get("agents", {})
        is_alone = agents.get("others") == PAST or not (agents.get("others") or agents.get("learn"))
        return bool(agents.get("competitive") and is_alone)

    @cached_property
    def length(self) -> float:
        """The length of a typical episode in the second half of the run, or NaN."""
        lengths = self.column("episodes", "length")
        return float(np.median(lengths[len(lengths) // 2 :])) if len(lengths) else math.nan

    @cached_property
    def step_time(self) -> float:
        """How long a step lasts on average, by `env.step_time`; 1 if that is not known."""
        if (key := self.settings.get("env.step_time")) is None:
            return 1.0
        if len(times := self.column("episodes", measure_column(key))):
            time, length = times.mean(), self.column("episodes", "length").mean()
        elif f"info_{key}" in self.best_score:
            time, length = self.best_score[f"info_{key}"], self.best_score["length"]
        else:
            return self.data_scores.get("step_time", {"mean": 1.0})["mean"]
        return float(time / length if self.config["log"]["info"][key] == "sum" else time)

    @property
    def step_discount(self) -> float:
        """What the discount leaves of a reward after such a step."""
        return self.settings["algorithm.gamma"] ** self.step_time

    @property
    def horizon(self) -> float:
        """How many steps ahead the discount lets the agent look."""
        return 1 / (1 - self.step_discount) if self.step_discount < 1 else math.inf

    @property
    def has_validation_period(self) -> bool:
        """Whether its evaluations are on an env with other kwargs."""
        return bool(self.config.get("eval", {}).get("env_kwargs"))

    @property
    def has_test_period(self) -> bool:
        """Whether its final score is on an env with other kwargs."""
        return bool(self.config.get("eval", {}).get("final_env_kwargs"))

    def between(self, start: float, end: float) -> SampleMean:
        """The mean reward of the episodes that ended between two shares of the run."""
        episodes = self.tables["episodes"]
        share, rewards = episodes.column("step") / max(self.steps, 1), episodes.column("reward")
        return SampleMean.of(rewards[(start < share) & (share <= end) & np.isfinite(rewards)])

    @cached_property
    def evaluations(self) -> list[SampleMean]:
        """Each evaluation's mean reward, in order."""
        return [
            SampleMean(row["mean"], row["std"] / math.sqrt(max(row["episodes"] - 1, 1)))
            for row in self.tables["evals"]
            if {"mean", "std", "episodes"} <= row.keys()
        ]

    @cached_property
    def starts(self) -> list[SampleMean]:
        """Mean rewards of the first episodes: of few for a quick learner, many for a noisy env."""
        counts = {
            max(len(self.rewards) // part, FEWEST_EPISODES // 2) for part in (1000, 50, 10, 4)
        }
        return [SampleMean.of(self.rewards[:count]) for count in sorted(counts)]

    @cached_property
    def is_stalled(self) -> bool:
        """Whether it ended no better than it began. Many symptoms mean nothing otherwise."""
        if len(self.rewards) < FEWEST_EPISODES or self.gives_up_reward:
            return False
        if self.began_trained:
            return all(start.is_above(end) for start in self.starts for end in self._ends)
        return not any(end.is_above(start) for start in self.starts for end in self._ends)

    @cached_property
    def _ends(self) -> list[SampleMean]:
        return [self.between(0.75, 1), self.between(0.9, 1), *self.evaluations[-1:]]

    @cached_property
    def gives_up_reward(self) -> bool:
        """Whether any stretch of training was over a limit, so that reward had a price."""
        episodes = self.tables["episodes"]
        size = max(len(episodes) // 10, 1)
        stretches = (slice(first, first + size) for first in range(0, len(episodes), size))
        return any(
            own.excess
            for rows in stretches
            for own in logged_standings(episodes, rows, self.limits)
        )

    @property
    def progress(self) -> str:
        """The reward at the start and at the end, in words."""
        first, last = self.starts[0].mean, self.between(0.75, 1).mean
        if math.isnan(first + last):
            return "too few episodes ended to show what became of the reward"
        return f"the reward went from {first:.4g} to {last:.4g}"
