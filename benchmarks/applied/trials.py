"""Which runs are made on each task, and the tables of their results."""

from statistics import median
from typing import NamedTuple, Self

import gymnasium as gym

from benchmarks import records
from benchmarks.applied.catalogue import GROUPS, TASKS
from benchmarks.applied.tasks import HELD_OUT
from benchmarks.scores.rows import FIRST_SEED

STEPS = {"ppo": "1M", "dqn": "200k"}
ALGORITHMS = (*STEPS, "auto")
EXAMPLES = {"mbpo": "examples/mbpo.py:MBPO"}  # Run only by name, and with a cap on calls.
SEEDS = range(FIRST_SEED, FIRST_SEED + 3)
RESULTS_FILE = records.RESULTS / "applied.json"


class Trial(NamedTuple):
    """One seed of an algorithm on a task. `time` or `calls` replaces `auto`'s usual time."""

    algorithm: str
    task: str
    seed: int
    time: str | None = None
    calls: int | None = None
    improves: bool = False  # Whether it starts as the task's rule.

    @property
    def budget(self) -> tuple[str, str]:
        if self.algorithm in STEPS:
            return "--steps", STEPS[self.algorithm]
        if self.calls:
            return "--calls", str(self.calls)
        return "--time", self.time or ("2m" if self.task in GROUPS["small"] else "5m")

    @property
    def key(self) -> str:
        """The name of its run's folder, and of its result."""
        is_usual = self.budget == self._replace(time=None).budget
        method = self.algorithm if is_usual else f"{self.algorithm}-{self.time}"
        if self.calls:
            method = f"{self.algorithm}-{self.calls}-calls"
        if self.improves:
            method += "-improve"
        return f"{method}-{self.task}/seed-{self.seed}"

    def with_other_sizes(self) -> list[Self]:
        """Itself, and the same on each other task that its policy plays."""
        others = (name for name, task in TASKS.items() if task.trained_on == self.task)
        return [self, *(self._replace(task=name) for name in others)]


def can_take(algorithm: str, name: str) -> bool:
    if algorithm in EXAMPLES:
        return isinstance(TASKS[name].module.Env.action_space, gym.spaces.Box)
    if name not in GROUPS["small"]:
        return algorithm == "auto"
    space = TASKS[name].module.Env.action_space
    return algorithm != "dqn" or isinstance(space, gym.spaces.Discrete)


def _summary(results: list[dict], figure: str, style: str = "+.1%") -> str:
    """The median, and then each seed."""
    if not (values := [result[figure] for result in results]):
        return "not run"
    each = "; ".join(format(value, style) for value in values) if len(values) > 1 else "one seed"
    return f"**{median(values):{style}}** ({each})"


def variant_table(trials: list[Trial]) -> str:
    """The recorded results with a rule to start from, or a cap on calls."""
    recorded, rows = records.read(RESULTS_FILE), []
    for trial in dict.fromkeys(own._replace(seed=SEEDS[0]) for own in trials):
        for each in trial.with_other_sizes():
            keys = (each._replace(seed=seed).key for seed in SEEDS)
            found = [recorded[key] for key in keys if key in recorded]
            command = " ".join(
                [each.algorithm, *each.budget, *(["--improve"] if each.improves else [])]
            )
            scores = _summary(found, "gain"), _summary(found, "policy", ".4g")
            recipes = dict.fromkeys(result.get("recipe", "") for result in found)
            rows.append([each.task, f"`{command}`", *scores, "; ".join(recipes)])
    return records.markdown_table(["Task", "Command", "Over the rule", "Reward", "Recipe"], rows)


def table(group: str, time: str | None = None) -> str:
    """A group's recorded results, in Markdown."""
    recorded = records.read(RESULTS_FILE)

    def results(algorithm: str, name: str) -> list[dict]:
        keys = (Trial(algorithm, name, seed, time).key for seed in SEEDS)
        return [recorded[key] for key in keys if key in recorded]

    def command(algorithm: str, name: str) -> str:
        return f"`{algorithm} {' '.join(Trial(algorithm, name, SEEDS[0], time).budget)}`"

    def cells(name: str) -> dict[str, object]:
        if group == "small":
            return {"Used in tuning": "no" if name in HELD_OUT else "yes"} | {
                command(each, name): _summary(results(each, name), "gain")
                if can_take(each, name)
                else ""
                for each in ALGORITHMS
            }
        found, auto = results("auto", name), command("auto", name)
        if optimum := TASKS[name].optimum:
            row = {"Optimum": optimum, f"{auto}, above it": _summary(found, "gap", "+.2%")}
            errors = [result["gap_error"] for result in found]
        else:
            row = {f"{auto}, over the rule": _summary(found, "gain")}
            errors = [result["gain_error"] for result in found]
        return row | {
            "Standard error": f"{max(errors):.2%}" if errors else "",
            "Cores": "; ".join(str(result["cores"]) for result in found),
            "Recipe": "; ".join(result["recipe"] for result in found),
        }

    rows = [{"Task": name} | cells(name) for name in GROUPS[group]]
    return records.markdown_table(list(rows[0]), (list(row.values()) for row in rows))
