"""Playing a rule or a policy on given seeds, and choosing a rule's parameters."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from statistics import mean
from typing import Any

from benchmarks.applied.tasks import task

SCORING_SEEDS = range(1_000_000, 1_000_200)
RULE_TUNING_SEEDS = range(100)


def mean_return(name: str, act: Callable[[Any, dict], Any], seeds: Iterable[int]) -> float:
    env, returns = task(name).Env(), []
    for seed in seeds:
        (observation, info), total, ended = env.reset(seed=seed), 0.0, False
        while not ended:
            observation, reward, terminated, truncated, info = env.step(act(observation, info))
            total, ended = total + float(reward), terminated or truncated
        returns.append(total)
    return mean(returns)


def gain_over_rule(
    name: str, policy: Any, seeds: Iterable[int] = SCORING_SEEDS
) -> dict[str, float]:
    """Both mean returns on the same seeds, and the policy's `gain` as a share of the rule's."""
    own = mean_return(
        name, lambda seen, info: policy.act(seen, mask=info.get("action_mask")), seeds
    )
    rules = mean_return(name, task(name).rule, seeds)
    return {"policy": own, "rule": rules, "gain": (own - rules) / abs(rules)}


def best_parameters(name: str) -> dict[str, float]:
    """The point of the task's grid at which its rule earns most."""
    rule, grid = task(name).rule, task(name).GRID
    points = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return max(
        points, key=lambda point: mean_return(name, partial(rule, **point), RULE_TUNING_SEEDS)
    )
