"""The names under which a log's columns are looked for, where the settings name none."""

import math
from collections.abc import Sequence

import numpy as np

from surefoot.core.tables.header import bare, stem
from surefoot.envs.names import Names, number_names
from surefoot.envs.spaces.actions.masks import JOINT_KEY
from surefoot.envs.spaces.nesting import Path, leaves
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.envs.spaces.pair import Spaces
from surefoot.settings.data import DataSettings, as_names

# The names that traces, D4RL, d3rlpy, Minari and Stable-Baselines3 use.
OBSERVATIONS = ("observation", "observations", "obs", "state", "states")
ACTIONS = ("action", "actions")
MASKS = (f"info.{MASK_KEY}", f"infos.{MASK_KEY}", MASK_KEY, f"{MASK_KEY}s")
JOINT_MASKS = (f"info.{JOINT_KEY}", f"infos.{JOINT_KEY}", JOINT_KEY)
BY_ROLE = {
    "reward": ("reward", "rewards"),
    "episode": (
        *("episode", "episode_id", "episodes", "episode_ids", "episode_index", "episode_number"),
        *("episode_no", "episode_nr", "episode_num", "episode_idx", "ep", "ep_id", "eps_id"),
        *("trajectory_id", "traj_id"),
    ),
    "terminated": (
        *("terminated", "terminals", "is_terminal", "terminations", "terminateds"),
        *("is_terminated", "terminal_flag", "terminal_state", "terminal"),
    ),
    "truncated": (
        *("truncated", "timeouts", "truncations", "truncateds", "is_truncated", "is_timeout"),
        *("TimeLimit.truncated", "info.TimeLimit.truncated", "timeout"),
    ),
    # An end of either kind.
    "done": (
        *("done", "dones", "is_done", "is_last", "episode_terminals", "episode_end"),
        *("end_of_episode", "episode_done", "episode_over", "game_over"),
        *("done_flag", "episode_ended", "episode_finished", "is_last_step"),
    ),
    "start": ("episode_starts", "episode_start", "is_first"),
}
# These may also be about something within an episode, such as a job.
PERHAPS_ENDS = (
    *("finished", "is_finished", "end", "is_end", "ended", "last", "last_step", "is_final"),
    *("term", "trunc"),
)
COUNTERS = ("step", "time_step", "step_index", "step_number", "timesteps", "frame_index")
CLOCKS = ("timestamp", "timestamps", "datetime", "date")
# These may also be a duration or a place in the calendar.
PERHAPS_TIMES = (
    *("time", "t", "ts", "time_s", "time_ms", "timestamp_s", "timestamp_ms", "unix_time"),
    *("steps", "step_id", "step_no", "step_num", "step_idx", "global_step", "tick", "turn"),
    *("round", "elapsed", "hour", "day", "week", "period", "month", "year"),
    *("day_no", "day_number", "day_index", "week_no", "week_number", "time_index", "iteration"),
)
WITHIN_A_DAY = ("time", "hour", "minute", "second")
CALENDAR = ("year", "quarter", "month", "week", "day", *WITHIN_A_DAY)


def known_stems(
    settings: DataSettings, spaces: Spaces, step_time: str | None, env_names: Names
) -> set[str]:
    """The stems of all the names that a column with a role may have."""
    names = [*MASKS, *JOINT_MASKS, *COUNTERS, *CLOCKS, *PERHAPS_TIMES, *CALENDAR, *PERHAPS_ENDS]
    names += duration_names(step_time)
    for given in env_names.values():
        names += [name for spelling in env_spellings(given, len(given)) for name in spelling]
    names += [name for usual in BY_ROLE.values() for name in usual]
    for role in ("observation", "action", "mask", "time", *BY_ROLE):
        names += as_names(getattr(settings, role, None))
    for role, prefixes in (("observation", OBSERVATIONS), ("action", ACTIONS)):
        for path, _ in leaves(getattr(spaces, role).space, role):
            names += leaf_stems(prefixes, path)
    names += [twin for name in names for twin in next_names(name)]
    return {stem(name) or bare(name) for name in names}


def leaf_stems(prefixes: Sequence[str], path: Path) -> list[str]:
    """What a leaf's columns may be called, before their numbers. A Dict's key may stand alone."""
    stems = [(prefix, *path) for prefix in prefixes]
    if any(isinstance(key, str) for key in path):
        stems.append(path)
    return [".".join(map(str, keys)) for keys in stems]


def spellings_of(stems: Sequence[str], shape: tuple[int, ...]) -> list[list[str]]:
    """Each way to name all of a leaf's columns, such as `[obs.0, obs.1]`."""
    spellings, size = [], math.prod(shape)
    for start in stems:
        if size == 1:
            spellings.append([start])
        if len(shape) > 1:
            spellings.append([".".join(map(str, (start, *index))) for index in np.ndindex(shape)])
        spellings.append([f"{start}.{number}" for number in range(size)])
    return spellings


def env_spellings(names: Sequence[str], size: int) -> list[list[str]]:
    """A leaf's columns under `env.names`: as a trace has them, and alone."""
    alone = number_names(names, size)
    return [[f"observation.{name}" for name in alone], alone]


def next_names(name: str) -> tuple[str, str]:
    """What the column of the next observation may be called, given that of the observation."""
    return f"next_{name}", f"{name}_next"


def duration_names(step_time: str | None) -> list[str]:
    """What the column of `env.step_time` may be called."""
    return [step_time, f"info.{step_time}", f"infos.{step_time}"] if step_time else []
