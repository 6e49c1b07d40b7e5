"""What is measured. Each row is a function from a trial to its figures."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import surefoot as sf
from benchmarks.applied.playing import gain_over_rule
from benchmarks.applied.tasks import TASKS, task
from benchmarks.guided import envs, games, logs
from benchmarks.scores.rows import EVALUATION_SEED, FIRST_SEED

Figures = dict[str, float]
_UNEVALUATED = {"eval.every": 0}
_MEAN_FAULT = {"fault": "mean"}


@dataclass(frozen=True)
class Trial:
    """One seed of a row. `settings` are for tuning."""

    seed: int
    folder: Path
    settings: dict[str, Any]

    def train(self, part: str, algorithm: str, env: Any, **own: Any) -> sf.Run:
        options = {"out": self.folder / part, "resume": True, "progress": False}
        return sf.train(algorithm, env, seed=self.seed, **options, **own | self.settings)


def _fresh(policy: sf.Policy, env: Any, episodes: int = 100, **options: Any) -> sf.Evaluation:
    return sf.evaluate(policy, env, episodes, seed=EVALUATION_SEED, **options)


def cloning(name: str, trial: Trial) -> Figures:
    data = {"source": task(name).rule, "episodes": 100}
    run = trial.train("bc", "bc", task(name).Env, data=data, **_UNEVALUATED)
    return {"bc": gain_over_rule(name, run.policy)["gain"]}


def from_a_log(algorithm: str, make_log: Callable[..., Path], name: str, trial: Trial) -> Figures:
    """The final policy, so that the env has no part in choosing it."""
    log = make_log(name, trial.seed, trial.folder / "log.csv")
    run = trial.train(algorithm, algorithm, task(name).Env, data=log, **_UNEVALUATED)
    return {algorithm: gain_over_rule(name, run.policy)["gain"]}


def head_start(name: str, trial: Trial) -> Figures:
    env, rule = task(name).Env, task(name).rule
    evaluation = {"every": 20_000, "episodes": 30, "final_episodes": 1}
    run = trial.train("ppo", "ppo", env, steps=200_000, data=rule, baseline=rule, eval=evaluation)
    gains = [(row["mean"] - row["baseline_mean"]) / abs(row["baseline_mean"]) for row in run.evals]
    return {"worst": min(gains), "final": gain_over_rule(name, run.policy)["gain"]}


def hopper_history(trial: Trial) -> Figures:
    """All seeds share one log."""
    log = logs.hopper_history(FIRST_SEED, trial.folder.parent / "log.csv")
    runs = {a: trial.train(a, a, "Hopper-v5", data=log, **_UNEVALUATED) for a in ("iql", "bc")}
    return {a: _fresh(run.policy, None, 30).mean for a, run in runs.items()}


def reading(trial: Trial) -> Figures:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        log = logs.million_rows(trial.seed, trial.folder / "log.csv")
        figures = process.submit(logs.cost_of_reading, log).result()
    log.unlink()
    return figures


def _solved(trial: Trial, algorithm: str, env: Any, steps: int, hindsight: bool) -> float:
    part = "with" if hindsight else "without"
    run = trial.train(part, algorithm, env, steps=steps, hindsight=hindsight, **_UNEVALUATED)
    return _fresh(run.policy, env).info["is_success"]


def bits(trial: Trial) -> Figures:
    solved = partial(_solved, trial, "dqn", envs.Bits, 50_000)
    return {"solved": solved(True), "solved without": solved(False)}


def parking(trial: Trial) -> Figures:
    return {"solved": _solved(trial, "sac", envs.parking, 100_000, True)}


def limited(make: Any, steps: int, limit: float, trial: Trial) -> Figures:
    """The best policy, as a user would take it."""
    limits = {"limits": {"fault": limit}, "log.info": _MEAN_FAULT}
    result = _fresh(trial.train("ppo", "ppo", make, steps=steps, **limits).best_policy, make, 200)
    return {"reward": result.mean, "fault": result.info["fault"]}


def penalised(make: Any, steps: int, penalty: float, trial: Trial) -> Figures:
    """Its reward leaves the penalty out."""
    run = trial.train("ppo", "ppo", make, steps=steps, env_kwargs={"penalty": penalty})
    result = _fresh(run.best_policy, make, 200, env_kwargs={"penalty": 0}, info=_MEAN_FAULT)
    return {"reward": result.mean, "fault": result.info["fault"]}


def self_play(game: Any, steps: int, rule: Any, trial: Trial) -> Figures:
    """From both seats, against random play and against a rule."""
    policy = trial.train("ppo", "ppo", game, steps=steps, **_UNEVALUATED).policy
    opponents = {"random play": "random", rule.__name__.replace("_", " "): rule}
    played = {name: _fresh(policy, game, 2000, baseline=own) for name, own in opponents.items()}
    return {
        f"{outcome} against {name}": result.info[outcome]
        for name, result in played.items()
        for outcome in ("wins", "losses")
    }


def central_critic(game: Any, steps: int, trial: Trial) -> Figures:
    settings = {"steps": steps, "agents": {"central_critic": True}, **_UNEVALUATED}
    policy = trial.train("ppo", "ppo", game, **settings).policy
    players = {"reward an agent": policy, "random play": "random"}
    return {name: _fresh(who, game, 500).mean for name, who in players.items()}


def rival_teams(game: Any, steps: int, trial: Trial) -> Figures:
    """What each team earns against the other's early self: as it was then, and at the end."""
    file = trial.folder / "early.safetensors"

    def keep_early(live: Any) -> None:
        if live.step >= steps / 10 and not file.exists():
            live.policy.save(file)

    final = trial.train("ppo", "ppo", game, steps=steps, callback=keep_early, **_UNEVALUATED).policy
    early = sf.load(file)
    return {
        f"{when} {team} against the early rival": _fresh(own, game, 200, baseline=early).mean
        for when, policy in (("early", early), ("final", final))
        for team, own in policy.policies.items()
    }


_LOGS = {
    "10k": partial(logs.exploring, 10_000),
    "100k": partial(logs.exploring, 100_000),
    "rule": logs.of_the_rule,
    "mixed": logs.half_random,
}
_STOCK, _HOPPER = (envs.stock_outs, 500_000), (envs.speeding, 500_000)
ROWS: dict[str, Callable[[Trial], Figures]] = {
    **{f"clone-{name}": partial(cloning, name) for name in TASKS},
    **{f"mixed-{name}": partial(from_a_log, "bc", logs.half_random, name) for name in TASKS},
    **{
        f"iql-{kind}-{name}": partial(from_a_log, "iql", make_log, name)
        for kind, make_log in _LOGS.items()
        for name in TASKS
    },
    **{f"start-{name}": partial(head_start, name) for name in TASKS},
    "history-hopper": hopper_history,
    "read-million": reading,
    "goals-bits": bits,
    "goals-parking": parking,
    "limit-stock": partial(limited, *_STOCK, 0.02),
    **{
        f"penalty-stock-{size}": partial(penalised, *_STOCK, size) for size in (0, 25, 50, 100, 200)
    },
    "limit-hopper": partial(limited, *_HOPPER, 0.1),
    **{f"penalty-hopper-{size}": partial(penalised, *_HOPPER, size) for size in (0.5, 1, 2)},
    "agents-tic-tac-toe": partial(self_play, games.tic_tac_toe, 500_000, games.perfect_play),
    "agents-connect-four": partial(self_play, games.connect_four, 3_000_000, games.look_ahead),
    "agents-spread": partial(central_critic, games.spread, 1_000_000),
    "teams-speaker-listener": partial(central_critic, games.speaker_and_listener, 400_000),
    "teams-tag": partial(rival_teams, games.tag, 400_000),
}
