"""All of a run's settings."""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Annotated, Any, Literal, Self

import gymnasium as gym
from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from surefoot.algorithms.registry import algorithm_name, find_algorithm
from surefoot.core.config.merging import flatten
from surefoot.core.config.mistakes import WordedError
from surefoot.core.config.settings import (
    Count,
    CountOrZero,
    Duration,
    NonNegative,
    Positive,
    Real,
    Seed,
    Settings,
    as_choice,
    setting,
)
from surefoot.core.errors import InputError
from surefoot.core.naming.rules import rule_name
from surefoot.envs.arguments import EnvArguments, SettingsWithArguments
from surefoot.envs.episode_statistics import SUCCESS, Reduction
from surefoot.envs.multi_agent.scoring import AGENTS_REWARD, OUTCOMES
from surefoot.envs.multi_agent.settings import AgentsSettings
from surefoot.envs.settings import EnvSettings
from surefoot.envs.spaces.actions.settings import ActionSettings
from surefoot.kit import Algorithm, Spaces
from surefoot.kit.networks.settings import NetworkSettings
from surefoot.settings.data import DataSettings
from surefoot.settings.parallel import ParallelSettings

DEFAULT_STEPS = 100_000
DEFAULT_EVAL_CAP = 10_000
LONGEST_EVAL_INTERVAL = 100_000


def usual_eval_count(has_limits: bool) -> int:
    """How many evaluations a run has: more with limits, as only about one in three meets them."""
    return 20 if has_limits else 5


def usual_eval_interval(steps: int | None, has_limits: bool = False) -> int:
    """The default `eval.every`: short enough that any run has a best policy to choose."""
    count = usual_eval_count(has_limits)
    return min(-(-steps // count), LONGEST_EVAL_INTERVAL) if steps else LONGEST_EVAL_INTERVAL


def _dotted(keys: Any) -> Any:
    """A key of a nested `info` arrives nested from `--set` and TOML."""
    return flatten(keys) if isinstance(keys, dict) else keys


class EvalSettings(SettingsWithArguments):
    """Evaluation during training: greedy, on the real env, with envs and seeds of its own."""

    argument_fields = ("env_kwargs", "final_env_kwargs")

    every: CountOrZero = setting(
        LONGEST_EVAL_INTERVAL,
        "Steps between evaluations. 0 turns them off. Unset: a fifth of `steps` if that is less "
        "(with `limits`, a twentieth), unless you set `n_envs` to 1; without `steps`, that share "
        "of `max_episodes` or `max_seconds`.",
    )
    episodes: Count = setting(10, "Episodes in one evaluation.")
    steps: Count | None = setting(None, "Play this many steps, in place of `episodes`.")
    metric: str = setting(
        "reward",
        "What picks the best policy: `reward`, `length`, `is_success`, a `log.info` key, or a "
        "game's `wins`, `draws`, `losses` or `reward_of_TEAM`.",
    )
    mode: Literal["max", "min"] = setting("max", "Whether more or less of it is better.")
    env_kwargs: EnvArguments = setting({}, "Overrides of `env.kwargs` for the evaluation's envs.")
    final_env_kwargs: EnvArguments | None = setting(
        None,
        "Overrides of `env.kwargs` for the final score alone: a test period, which has no part in "
        "choosing the best policy.",
    )
    video: bool = setting(False, "Record each evaluation's first episode in `videos/`.")
    max_episode_steps: Count | None = setting(
        None, f"A time limit. Unset: the env's own, or {DEFAULT_EVAL_CAP:,} if it has none."
    )
    final_episodes: CountOrZero | None = setting(
        None,
        "Fresh episodes that score the best policy at the end. Unset: from `episodes` to 100, as "
        "the run's length allows. 0: none, and the highest evaluation picks the best policy.",
    )
    baseline: Annotated[str, BeforeValidator(rule_name)] | None = setting(
        None, "A rule to compare with: `random`, or `file.py:function` of the observation and info."
    )

    @property
    def choosing_period(self) -> str:
        """The period of a history that evaluations play, in a word."""
        return "validation" if self.env_kwargs else "training"

    @model_validator(mode="after")
    def _check_baseline(self) -> Self:
        if self.baseline and (self.steps or self.final_episodes == 0):
            raise ValueError(
                "a baseline is compared on whole, fresh episodes, so it cannot go with "
                "eval.steps, or with eval.final_episodes=0"
            )
        if self.final_env_kwargs and self.final_episodes == 0:
            raise ValueError(
                "eval.final_env_kwargs is for a final score, and eval.final_episodes=0 plays none"
            )
        return self


class CheckpointSettings(Settings):
    """When to save all that resuming needs. A run also saves at its start, stop and end."""

    every: CountOrZero = setting(100_000, "Steps between checkpoints. 0: not by steps.")
    every_episodes: CountOrZero = setting(0, "Episodes between checkpoints. 0: not by episodes.")
    every_seconds: NonNegative = setting(600.0, "Seconds between checkpoints. 0: not by time.")
    keep: Count = setting(2, "How many of the latest to keep.")


class LogSettings(Settings):
    """What is logged, and how often."""

    info: Annotated[dict[str, Reduction], BeforeValidator(_dotted)] = setting(
        {}, "Keys of the env's `info`, each with how to reduce it over an episode."
    )
    every: CountOrZero = setting(
        0, "Steps that one row of statistics averages. 0: a row for each update."
    )
    interval: Positive = setting(10.0, "Seconds between progress lines, when not on a terminal.")
    video_every: CountOrZero = setting(
        0, "Record every Nth training episode of the first env in `videos/`. 0: none."
    )
    to: tuple[Literal["wandb"], ...] = setting((), "Services to send the logs to as well.")


def _check_device(device: str) -> str:
    kind, _, number = (device := device.lower()).partition(":")
    if device not in ("auto", "cpu", "gpu") and not (kind == "gpu" and number.isdecimal()):
        raise ValueError("it must be auto, cpu, gpu or gpu:N")
    return device


def _read_algorithm(value: Any) -> Algorithm:
    if isinstance(value, Algorithm):
        return value
    if not isinstance(value, dict):
        raise ValueError("it must be a mapping")
    settings = dict(value)
    if not isinstance(name := settings.pop("name", None), str):
        raise WordedError("The setting 'algorithm.name' is required.")
    cls = find_algorithm(name)
    try:
        return cls(**settings)
    except InputError as error:  # As a ValueError, it is told with the other sections' mistakes.
        raise WordedError(str(error)) from None


def _write_algorithm(algorithm: Algorithm) -> dict[str, Any]:
    return {"name": algorithm_name(type(algorithm)), **algorithm.to_data()}


class RunSettings(Settings):
    """A run."""

    steps: Count | None = setting(
        None,
        "Env steps to train for, summed over envs and rounded up to a whole rollout. "
        "For `bc` and `iql`, gradient steps. "
        f"Unset: {DEFAULT_STEPS:,}, unless `max_episodes`, `max_seconds` or `max_calls` is set.",
    )
    seed: Seed = setting(0, "Decides every random draw of the run.")
    device: Annotated[str, AfterValidator(_check_device)] = setting(
        "auto", "`auto`, `cpu`, `gpu` or `gpu:N`. `auto` takes a GPU only for large work."
    )
    n_devices: Count = setting(1, "How many GPUs one run spreads its envs and batches over.")
    engine: Literal["native", "jax"] = setting(
        "native",
        "`native` runs networks on a CPU as our own machine code. `jax`: all on JAX.",
    )
    workers: CountOrZero | None = setting(
        None,
        "Worker processes that step the envs. 0: none. Unset: a costly env gets them, where that "
        "changes nothing but the speed.",
    )
    ray: Annotated[str, AfterValidator(partial(as_choice, choices=("local", "auto")))] | None = (
        setting(
            None,
            "`local`, `auto` or a cluster's address. Seeds, grids, `tune` and `auto` run their "
            "trials there; one run, or any with `workers`, its workers.",
        )
    )
    max_episodes: Count | None = setting(None, "End the run after this many episodes.")
    max_seconds: Duration | None = setting(
        None, "Save and stop after this long, such as 90, 2m or 1.5h. The run can be resumed."
    )
    max_calls: Count | None = setting(
        None,
        "A cap on every call of the env's `step`, in all copies: probing, a rule's data, races, "
        "training and evaluation. `steps` is at most what it leaves for training.",
    )
    target_reward: Real | None = setting(None, "Stop early once episodes keep earning this reward.")
    target_episodes: Count = setting(10, "Episodes in a row that must reach `target_reward`.")
    limits: Annotated[dict[str, Real], BeforeValidator(_dotted)] = setting(
        {},
        "Upper bounds on the mean over episodes of keys of `info`. See `log.info`; unset: `sum`.",
    )
    hindsight: bool = setting(False, "Also replay each episode with the goals that it did reach.")
    improve: Annotated[str, BeforeValidator(rule_name)] | None = setting(
        None,
        "A rule, as `file.py:function` of the observation and info. The policy starts as that "
        "rule, and learns to correct it. It is also the baseline, unless one is given.",
    )
    env: EnvSettings = setting(EnvSettings(), "The environment.")
    algorithm: Annotated[
        Algorithm,
        PlainValidator(_read_algorithm),
        PlainSerializer(_write_algorithm),
        WithJsonSchema({"type": "object"}),
    ] = setting(..., "The algorithm's `name`, and its own settings.")
    network: NetworkSettings = setting(NetworkSettings(), "The networks.")
    actions: ActionSettings = setting(ActionSettings(), "The actions, beyond their space.")
    data: DataSettings = setting(DataSettings(), "Logged steps, or a rule, to learn from.")
    agents: AgentsSettings = setting(AgentsSettings(), "The agents of a PettingZoo env.")
    eval: EvalSettings = setting(EvalSettings(), "Evaluation during training.")
    parallel: ParallelSettings = setting(ParallelSettings(), "How workers are run.")
    checkpoint: CheckpointSettings = setting(CheckpointSettings(), "Checkpoints.")
    log: LogSettings = setting(LogSettings(), "Logs.")

    @model_validator(mode="after")
    def _log_limits_and_time(self) -> Self:
        keys = [*self.limits, self.env.step_time] if self.env.step_time else self.limits
        if summed := {key: "sum" for key in keys if key not in self.log.info}:
            vars(self)["log"] = self.log.model_copy(update={"info": self.log.info | summed})
        return self

    @model_validator(mode="after")
    def _check_metric(self) -> Self:
        teams = (AGENTS_REWARD + team for team in self.agents.policies or ())
        known = ("reward", "length", SUCCESS, *OUTCOMES, *teams, *self.log.info)
        if (metric := as_choice(self.eval.metric, known)) != self.eval.metric:
            vars(self)["eval"] = self.eval.model_copy(update={"metric": metric})
        if metric not in known:
            raise ValueError(
                f"eval.metric is '{metric:.80}', but must be one of {', '.join(known)}; "
                "to use another key of the env's info, add it to log.info"
            )
        return self

    @property
    def info_keys_asked(self) -> dict[str, str]:
        """Each key of the env's `info` that the run needs, with the setting that names it."""
        asked = {SUCCESS: "eval.metric"} if self.eval.metric == SUCCESS else {}
        asked |= dict.fromkeys(self.log.info, "log.info")
        if self.env.step_time:
            asked[self.env.step_time] = "env.step_time"
        return asked | dict.fromkeys(self.limits, "limits")

    @property
    def baseline(self) -> str | None:
        """The rule that evaluations compare with."""
        return self.eval.baseline or (None if self.eval.final_episodes == 0 else self.improve)

    @property
    def has_usual_eval_interval(self) -> bool:
        """Whether `eval.every` looks as if it was left unset."""
        usual = usual_eval_interval(self.steps, bool(self.limits))
        return self.eval.every in (usual, LONGEST_EVAL_INTERVAL)

    def spaces(self, observation: gym.Space, action: gym.Space, state_size: int = 0) -> Spaces:
        """An env's spaces as this run reads them. `state_size` is for a central critic."""
        reading = self.env.channels, state_size, self.actions, self.env.max_rows
        has_proposal, keys = bool(self.improve), self.network.privileged
        return Spaces(observation, action, *reading, has_proposal=has_proposal, privileged=keys)

    def for_team(self, agents: Iterable[Hashable]) -> Self:
        """The settings of a run in which only these agents learn."""
        is_by_team = self.eval.metric.startswith(AGENTS_REWARD)
        return self.changed(
            agents={"learn": tuple(map(str, agents)), "policies": None},
            eval={"metric": "reward", "mode": "max"} if is_by_team else {},
        )

    def changed(self, **sections: Any) -> Self:
        """A copy with other values. A mapping changes only those keys of its section."""
        values = {
            name: getattr(self, name).model_copy(update=value) if isinstance(value, dict) else value
            for name, value in sections.items()
        }
        return self.model_copy(update=values)
