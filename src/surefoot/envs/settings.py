"""The `env` section of a run's settings."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from surefoot.core.config.merging import flatten
from surefoot.core.config.settings import Count, CountOrZero, Settings, setting
from surefoot.core.naming.classes import absolute_name
from surefoot.envs.arguments import EnvArguments, SettingsWithArguments
from surefoot.envs.names import GivenNames
from surefoot.envs.wrappers.chain import normalise_wrapper
from surefoot.envs.wrappers.randomizing import Range


def _dotted(value: object) -> object:
    return flatten(value) if isinstance(value, dict) else value


class AtariSettings(Settings):
    """The preprocessing of Atari ids."""

    preprocess: bool | Literal["auto"] = setting(
        "auto",
        "False gives the bare game. `auto`: true, unless a short id such as `Pong-v4` comes with "
        "wrappers or kwargs that do its preprocessing.",
    )
    noop_max: CountOrZero = setting(30, "Start each game with up to this many no-op frames.")
    fire_on_reset: bool = setting(True, "Press FIRE to start each game and each life.")
    frame_skip: Count = setting(4, "Frames an action is held for.")
    max_pool: bool = setting(True, "See the brighter of the last two frames, against flicker.")
    screen_size: Count = setting(84, "The side of the square picture.")
    grey: bool = setting(True, "See shades of grey, not colours.")
    frame_stack: Count = setting(4, "Pictures in one observation.")
    life_loss_ends: bool = setting(True, "For learning only, a lost life ends the episode.")
    clip_rewards: bool = setting(True, "For learning only, a reward counts as its sign.")
    max_frames: Count = setting(108_000, "Cut a game after this many frames.")
    native: bool = setting(False, "Use ALE's threaded vector env: faster, but no exact resume.")


class BrowserSettings(Settings):
    """What an agent sees of a MiniWoB page, and where it can click."""

    observe: Literal["screenshot", "elements", "both"] = setting(
        "elements", "The screenshot, a picture of the page's elements, or both."
    )
    size: tuple[Count, Count] = setting((64, 48), "The height and width of each picture.")
    grid: tuple[Count, Count] = setting((8, 10), "Columns and rows of places to click.")
    max_steps: Count = setting(10, "Cut an episode after this many clicks.")


class EnvSettings(SettingsWithArguments):
    """The environment, and what stands between it and the agent."""

    argument_fields = ("kwargs", "wrappers")

    id: Annotated[str, AfterValidator(absolute_name)] | None = setting(
        None,
        "A Gymnasium id, `module:Id`, `file.py:Class`, `file.py:function`, or a name after "
        "`gymnax/`, `brax/`, `pgx/` or `jumanji/`.",
    )
    n_envs: Count = setting(1, "Copies of the env stepped side by side.")
    backend: Literal["auto", "gymnasium", "compiled"] = setting(
        "auto", "`auto` trains on a fast JAX copy of the env, if one exists and fits the settings."
    )
    kwargs: EnvArguments = setting({}, "Arguments for the env's constructor.")
    randomize: dict[str, Range] | None = setting(
        None,
        "`{keyword: [low, high]}`: each episode has an env made with a fresh draw, in place of any "
        "value in `kwargs`. A value that is given for an evaluation wins over the draw.",
    )
    wrappers: tuple[Annotated[EnvArguments, BeforeValidator(normalise_wrapper)], ...] = setting(
        (), "Wrappers, innermost first: each a name, or a mapping of `type` and arguments."
    )
    names: GivenNames | None = setting(
        None,
        "Names for the observation's numbers, or for a table's columns; for a Dict, a list for "
        "each key. Traces, logs' columns and `explain` use them.",
    )
    max_episode_steps: Count | None = setting(None, "A time limit in place of the env's own.")
    step_time: Annotated[str, Field(min_length=1)] | None = setting(
        None,
        "The key of `info` that says how long the step lasted. `gamma` is then per unit of that "
        "time.",
    )
    channels: Literal["auto", "first", "last", "none"] = setting(
        "auto", "Where images have their channels. `none` reads images as plain numbers."
    )
    max_rows: Annotated[Count | dict[str, Count] | None, BeforeValidator(_dotted)] = setting(
        None,
        "The rows that a Sequence or Graph observation is padded to, or those of each by its key. "
        "Unset: chosen from the action's size and a moment of random play.",
    )
    autoreset: Literal["auto", "next_step", "same_step", "disabled"] = setting(
        "auto", "When a vector env resets an env whose episode has ended. `auto`: as it declares."
    )
    restore: bool | Literal["auto"] = setting(
        "auto",
        "On resuming, replay each unfinished episode's actions. `auto`: true, unless the env "
        "exists only once, as a real device does.",
    )
    atari: AtariSettings = setting(AtariSettings(), "The preprocessing of Atari ids.")
    browser: BrowserSettings = setting(BrowserSettings(), "The interface to MiniWoB pages.")

    def with_kwargs(self, kwargs: Mapping[str, Any]) -> Self:
        """The same with more arguments, which are then no longer drawn."""
        drawn = {key: own for key, own in (self.randomize or {}).items() if key not in kwargs}
        return self.model_copy(update={"kwargs": {**self.kwargs, **kwargs}, "randomize": drawn})
