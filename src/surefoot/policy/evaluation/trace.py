"""Every step of an evaluation, as a CSV file or a picture."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
from gymnasium.spaces import GraphInstance

from surefoot.core.config.merging import within
from surefoot.core.errors import InputError, one_line
from surefoot.envs.multi_agent.opponents import AGENT
from surefoot.envs.multi_agent.views import BARE
from surefoot.envs.names import Names, number_names
from surefoot.envs.pools.multi_agent_list import MultiAgentList
from surefoot.envs.pools.pool import Pool
from surefoot.envs.spaces.actions.masks import JOINT_KEY, JointMask
from surefoot.envs.spaces.nesting import VARYING, observed_leaves
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.envs.spaces.padding import table_name
from surefoot.envs.wrappers.rewards import PAID, REPEATED
from surefoot.rollout.episode_loop import Observer
from surefoot.runs.logs.tables import csv_line
from surefoot.runs.output_files import as_cell

KINDS = ("csv", "png")
_MOST_COLUMNS = 16_384  # As in a spreadsheet.
_LONGEST_IN_INFO = 100
_LONGEST_MASKS = {MASK_KEY: np.inf, JOINT_KEY: 10_000}
_MOST_PANELS = {"observation": 8, "action": 4, "reward": 1}
Cells = dict[str, str]


class Trace:
    """A table of steps. A row has an observation and its info, then the action and its result."""

    def __init__(self) -> None:
        self._columns: dict[str, None] = {}
        # Each row is its text and its width, since a later `info` may bring more columns.
        self._episodes: dict[int, list[tuple[str, int]]] = defaultdict(list)

    def add(self, episode: int, cells: Cells) -> None:
        """Append a row to an episode."""
        rows = self._episodes[episode]
        cells = {"episode": str(episode), "step": str(len(rows))} | cells
        self._columns |= dict.fromkeys(cells)
        rows.append((csv_line([cells.get(name, "") for name in self._columns]), len(self._columns)))

    def _lines(self, episode: int) -> Iterator[str]:
        for text, width in self._episodes[episode]:
            yield text + "," * (len(self._columns) - width) + "\n"

    def to_csv(self) -> bytes:
        """The table as a CSV file, episode by episode."""
        header = csv_line([*map(as_cell, self._columns)]) + "\n"
        rows = (line for episode in sorted(self._episodes) for line in self._lines(episode))
        return "".join([header, *rows]).encode()

    def first_episode(self) -> dict[str, np.ndarray]:
        """The columns of numbers that are worth a panel. In a game, the first agent's."""
        rows = [*csv.DictReader(self._lines(min(self._episodes)), [*self._columns])]
        agent = rows[0].get(AGENT)
        columns, room = {}, dict(_MOST_PANELS)
        for name in self._columns:
            cells = tuple(row[name] for row in rows if row.get(AGENT) == agent)
            if room.get(kind := name.partition(".")[0]) and any(cells) and _are_numbers(cells):
                title = f"{agent}: {name}" if agent else name
                columns[title] = np.array([cell or "nan" for cell in cells], float)
                room[kind] -= 1
        return columns

    def to_png(self, baseline: "Trace | None") -> bytes:
        """A picture of the first episode, with the baseline's behind it."""
        from matplotlib.figure import Figure

        ours, theirs = self.first_episode(), baseline.first_episode() if baseline else {}
        figure = Figure(figsize=(8, 0.6 + 1.15 * len(ours)), layout="constrained")
        panels = figure.subplots(len(ours), sharex=True, squeeze=False).ravel()
        for axes, (name, values) in zip(panels, ours.items(), strict=True):
            if name in theirs:
                axes.plot(theirs[name], color="0.6", drawstyle="steps-post", label="baseline")
            axes.plot(values, drawstyle="steps-post", label="policy")
            axes.set_title(one_line(name), loc="left", fontsize="small", parse_math=False)
            axes.grid(alpha=0.3)
        panels[-1].set_xlabel("step")
        if theirs:
            handles = panels[-1].get_legend_handles_labels()
            figure.legend(*handles, loc="outside upper right", ncols=2, frameon=False)
        content = io.BytesIO()
        figure.savefig(content, format="png")
        return content.getvalue()


def _are_numbers(cells: tuple[str, ...]) -> bool:
    try:
        np.array([*filter(None, cells)], float)
    except ValueError:
        return False
    return True


class Tracer(Observer):
    """Writes each step of an evaluation into a trace."""

    def __init__(
        self, pool: Pool, trace: Trace, episode: Callable[[int], int], names: Names
    ) -> None:
        """`episode` gives the number of the one that an env is playing."""
        self._pool, self._trace, self._episode = pool, trace, episode
        self._names, leaves = names, observed_leaves(pool.observation_space)
        self._varying = [path for path, leaf in leaves if isinstance(leaf, VARYING)]
        self._shown: dict[int, tuple[Cells, Cells]] = {}
        self._midway: set[int] = set()

    def _note(self, env: int, observation: Any, mask: Any) -> None:
        seen = dict(_cells("observation", observation))
        if len(seen) > _MOST_COLUMNS:
            raise InputError(
                f"A trace has a column for each number of the observation, and {len(seen):,} is "
                f"over the limit of {_MOST_COLUMNS:,}. For pictures, record a video instead."
            )
        if "observation" in seen:
            seen = {"observation.0": seen["observation"]}
        info: Cells = {}
        flat = mask.flat if isinstance(mask, JointMask) else mask
        for key, value in {**self._pool.infos[env], MASK_KEY: flat}.items():
            is_bulky = getattr(value, "size", 0) > _LONGEST_MASKS.get(key, _LONGEST_IN_INFO)
            if not is_bulky and key not in (PAID, REPEATED, BARE):
                info.update(_cells(f"info.{key}", value))
        self._shown[env] = self._named(seen), info

    def _named(self, seen: Cells) -> Cells:
        """An observation's cells, under the user's names where it has any."""
        renamed: dict[str, str] = {}
        for path, names in self._names.items():
            keys = [key for key in seen if within(key, table_name(("observation", *path)))]
            has_rows = any(path[: len(table)] == table for table in self._varying)
            for key, name in zip(keys, number_names(names, len(keys), has_rows), strict=False):
                renamed[key] = f"observation.{name}"
        return {renamed.get(key, key): cell for key, cell in seen.items()}

    def on_reset(self, env: int, observation: Any, mask: Any) -> None:
        self._end(env)
        self._note(env, observation, mask)

    def on_actions(self, actions: list[Any]) -> None:
        self._actions = actions

    def on_step(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        seen, info = self._shown[env]
        taken = dict(_cells("action", self._actions[env])) | _outcome(reward, terminated, truncated)
        self._trace.add(self._episode(env), seen | taken | info)
        self._note(env, observation, mask)
        self._midway.add(env)
        if terminated or truncated:
            self._end(env)

    def _end(self, env: int) -> None:
        if env in self._midway:
            self._midway.remove(env)
            seen, info = self._shown[env]
            self._trace.add(self._episode(env), seen | info)

    def close(self) -> None:
        """Give each unfinished episode its last observation."""
        for env in list(self._midway):
            self._end(env)


class GameTracer(Tracer):
    """Writes a row for each move of the policy's agents, once the agent has heard how it went."""

    def __init__(
        self, pool: MultiAgentList, trace: Trace, episode: Callable[[int], int], names: Names
    ) -> None:
        super().__init__(pool, trace, episode, names)
        self._games, self._moves = pool.turns, dict[tuple[int, Hashable], tuple[Cells, Cells]]()

    def on_actions(self, actions: list[Any]) -> None:
        for env, (seen, info) in self._shown.items():
            agent = self._games[env].now.turn.agent
            move = {AGENT: as_cell(str(agent))} | seen | dict(_cells("action", actions[env]))
            self._moves[env, agent] = move, {x: info[x] for x in info if x != f"info.{AGENT}"}

    def on_step(
        self, env: int, observation: Any, mask: Any, reward: float, terminated: Any, truncated: Any
    ) -> None:
        for turn in (closed.turn for closed in self._games[env].closed):
            move, info = self._moves[env, turn.agent]
            outcome = _outcome(turn.reward, turn.terminated, turn.truncated)
            self._trace.add(self._episode(env), move | outcome | info)
        self._note(env, observation, mask)


def tracer_for(pool: Pool, trace: Trace, episode: Callable[[int], int], names: Names) -> Tracer:
    """The kind of `Tracer` that suits a pool."""
    if isinstance(pool, MultiAgentList):
        return GameTracer(pool, trace, episode, names)
    return Tracer(pool, trace, episode, names)


def _outcome(reward: float, terminated: Any, truncated: Any) -> Cells:
    step = {"reward": reward, "terminated": terminated, "truncated": truncated}
    return {name: cell for key in step for name, cell in _cells(key, step[key])}


def _cells(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """A column's name and its cell for each number or text in `value`. The rest is left out."""
    if isinstance(value, str):
        yield name, as_cell(value)
    elif isinstance(value, bool | np.bool_):
        yield name, str(int(value))
    elif isinstance(value, Real):
        yield name, str(value)
    elif isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield from _cells(f"{name}.{key}", value[key])
    elif isinstance(value, GraphInstance):
        yield from _cells(name, value._asdict())
    elif isinstance(value, list | tuple):
        for index, part in enumerate(value):
            yield from _cells(f"{name}.{index}", part)
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        yield from _cells(name, list(array) if array.ndim else array[()])
