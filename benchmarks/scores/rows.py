"""The runs that are scored, and how each one is evaluated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import mean, median

# Lower seeds are for tuning, so no preset was chosen on these.
FIRST_SEED = 100
EVALUATION_SEED = 1_000_000
GENERAL = "general"  # The variant of the rows that have the general preset, and no other.


@dataclass(frozen=True)
class Row:
    """An algorithm on an env, and how its final policy is scored."""

    env: str
    algorithm: str
    length: int | str  # In steps, or a time such as "5m".
    n_seeds: int = 3
    summary: Callable[[Sequence[float]], float] = median
    episodes: int = 100
    # Tells apart rows that share an env and an algorithm.
    variant: str = ""
    # A file in benchmarks/scores/settings, and `--set` values, to lay over the preset.
    settings_file: str | None = None
    assignments: tuple[str, ...] = ()
    sample: bool = False
    # The score is then the share of episodes whose return is above 0, not the mean return.
    counts_successes: bool = False
    # The steps between evaluations on the way, which do not alter the run.
    eval_every: int = 0

    @property
    def name(self) -> str:
        parts = (self.algorithm, self.env.replace("/", "-"), self.variant)
        return "-".join(filter(None, parts))

    @property
    def is_timed(self) -> bool:
        return isinstance(self.length, str)

    @property
    def seeds(self) -> range:
        return range(FIRST_SEED, FIRST_SEED + self.n_seeds)

    @property
    def train_arguments(self) -> list[str]:
        flag = "--time" if self.is_timed else "--steps"
        arguments = [self.algorithm, self.env, flag, str(self.length)]
        if self.variant == GENERAL:
            arguments[1:2] = [
                "benchmarks.scores.factory:make",
                "--set",
                f"env.kwargs.name={self.env}",
            ]
        if self.settings_file:
            arguments += ["--config", f"benchmarks/scores/settings/{self.settings_file}"]
        for assignment in self.assignments:
            arguments += ["--set", assignment]
        return arguments

    @property
    def eval_arguments(self) -> list[str]:
        arguments = ["--episodes", str(self.episodes), "--seed", str(EVALUATION_SEED)]
        return arguments + ["--sample"] * self.sample

    def score(self, returns: Sequence[float]) -> float:
        return float(mean([each > 0 for each in returns] if self.counts_successes else returns))


def _without_velocities(algorithm: str) -> list[Row]:
    row = Row("CartPole-v1", algorithm, 500_000, settings_file=f"{algorithm}-lstm.toml")
    return [
        replace(row, variant="no-velocity-lstm"),
        replace(row, variant="no-velocity-control", assignments=("memory=none",)),
    ]


def _in_bfloat16(row: Row) -> Row:
    return replace(row, variant="bfloat16", assignments=("precision=bfloat16",))


def _general(algorithm: str, steps: int, *envs: str) -> list[Row]:
    return [Row(env, algorithm, steps, variant=GENERAL) for env in envs]


def _in_few_steps(env: str, n_seeds: int = 3) -> Row:
    return Row(env, "sac", 100_000, n_seeds, variant=GENERAL, eval_every=25_000)


def _from_zoo(env: str, algorithm: str, steps: int) -> Row:
    """Its file is what `surefoot config --from-zoo` prints for rl_zoo3 2.9.2's entry."""
    return Row(env, algorithm, steps, variant="zoo", settings_file=f"{algorithm}-zoo.json")


_MUJOCO = ("Hopper-v5", "Walker2d-v5", "HalfCheetah-v5")
_DISCRETE = ("CartPole-v1", "Acrobot-v1", "LunarLander-v3")
ROWS = [
    *(Row("CartPole-v1", algorithm, 100_000) for algorithm in ("ppo", "trpo", "dqn")),
    *(
        Row("CartPole-v1", algorithm, 500_000)
        for algorithm in ("reinforce", "pg", "actor-critic", "a2c", "impala")
    ),
    *(Row("Acrobot-v1", algorithm, 300_000) for algorithm in ("ppo", "trpo", "dqn")),
    Row("MountainCar-v0", "dqn", 200_000),
    *(Row("Pendulum-v1", algorithm, 300_000) for algorithm in ("ppo", "trpo")),
    *(Row("Pendulum-v1", algorithm, 20_000) for algorithm in ("ddpg", "td3", "sac")),
    Row("LunarLander-v3", "ppo", 1_000_000),
    Row("LunarLander-v3", "dqn", 500_000),
    Row("FrozenLake-v1", "q-learning", 1_000_000, episodes=1000),
    Row("Taxi-v4", "q-learning", 1_000_000, episodes=1000),
    Row("CartPole-v1", "q-learning", 1_000_000, n_seeds=5, episodes=1000, variant="discretised"),
    *_without_velocities("ppo"),
    *_without_velocities("dqn"),
    Row("Hopper-v5", "trpo", 500_000, variant="500k"),
    Row("Hopper-v5", "trpo", 2_000_000, summary=mean, variant="2M"),
    Row("Walker2d-v5", "trpo", 2_000_000, summary=mean),
    Row("Hopper-v5", "ppo", 1_000_000, summary=mean),
    Row("Walker2d-v5", "ppo", 1_000_000, summary=mean),
    Row("HalfCheetah-v5", "ppo", 1_000_000, summary=mean),
    *(Row("HalfCheetah-v5", algorithm, 100_000, n_seeds=1) for algorithm in ("td3", "ddpg")),
    Row("BreakoutNoFrameskip-v4", "trpo", 300_000, n_seeds=1, episodes=30, sample=True),
    Row("PongNoFrameskip-v4", "trpo", 2_000_000, n_seeds=1, episodes=30),
    Row("PongNoFrameskip-v4", "ppo", 2_000_000, n_seeds=1, episodes=30),
    Row("PongNoFrameskip-v4", "dqn", 500_000, n_seeds=1, episodes=30),
    _in_bfloat16(Row("PongNoFrameskip-v4", "dqn", 500_000, n_seeds=1, episodes=30)),
    Row(
        "miniwob/click-test-v1",
        "ppo",
        10_000,
        n_seeds=1,
        variant="one-click",
        assignments=("env.browser.max_steps=1",),
        counts_successes=True,
    ),
    _from_zoo("Acrobot-v1", "ppo", 1_000_000),
    _from_zoo("CartPole-v1", "a2c", 500_000),
    _from_zoo("Pendulum-v1", "sac", 20_000),
    Row("pgx/minatar-breakout", "ppo", 1_000_000, n_seeds=1),
    Row("brax/inverted_pendulum", "ppo", 300_000),  # It needs MuJoCo 3.3.7.
    Row("jumanji/TSP-v1", "ppo", "5m", episodes=2000, settings_file="ppo-tour.toml"),
    *_general("ppo", 1_000_000, *_MUJOCO, "LunarLander-v3", "BipedalWalker-v3"),
    *_general("ppo", 300_000, "Pendulum-v1", "Acrobot-v1", "MiniGrid-DoorKey-5x5-v0"),
    *_general("dqn", 300_000, *_DISCRETE),
    *_general("pqn", 1_000_000, *_DISCRETE),
    *_general("pqn", 5_000_000, "MinAtar/Breakout-v1"),
    _in_few_steps("Hopper-v5", n_seeds=8),
    _in_few_steps("Walker2d-v5"),
    _in_few_steps("HalfCheetah-v5"),
    *_general("crossq", 100_000, *_MUJOCO),
]
