"""What would spoil training, judged from random play."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from surefoot.envs.multi_agent.policy_mapping import PolicyMapping
from surefoot.envs.spaces.actions.codec import BoxScale
from surefoot.envs.spaces.nesting import label
from surefoot.kit import Spaces
from surefoot.tools.checking.random_play import BoxRecord, RandomPlay

_LARGE_OBSERVATION, _LARGE_REWARD, _WIDE_ACTION = 100, 500, 100
_TINY = 1e-3
_FEW_EPISODES = 3


@dataclass(frozen=True)
class CheckFinding:
    """One thing that a check found. An `error` rules training out, and a `warning` may spoil it."""

    level: Literal["error", "warning", "note"]
    topic: str
    message: str


def judge_play(play: RandomPlay, spaces: Spaces, has_time_limit: bool) -> Iterator[CheckFinding]:
    """All that one random play shows."""
    yield from _judge_observations(play, spaces)
    yield from _judge_rewards(play)
    yield from _judge_actions(play, spaces)
    yield from _judge_endings(play, has_time_limit)


def _judge_observations(play: RandomPlay, spaces: Spaces) -> Iterator[CheckFinding]:
    """Values beyond their bounds, of another type, or far from unit scale."""
    for path, box in play.boxes.items():
        name = label("observation", path)
        yield from _judge_membership(name, box)
        if any(entry.path == path for entry in spaces.observation.real_entries):
            yield from _judge_scale(name, box)
    for entry, image in zip(
        spaces.observation.image_entries, spaces.observation.images, strict=True
    ):
        brightest = np.max(play.boxes[entry.path].highest)
        if 0 < brightest < image.brightest / 100:
            yield CheckFinding(
                "warning",
                "observation-scale",
                f"The {label('observation', entry.path)} is an image that is divided by its "
                f"space's upper bound, {image.brightest:g}, but never passed {brightest:g}. "
                "Give its space the true bound.",
            )


def _judge_membership(name: str, box: BoxRecord) -> Iterator[CheckFinding]:
    lowest, highest = np.ravel(box.lowest), np.ravel(box.highest)
    low, high = box.space.low.ravel(), box.space.high.ravel()
    for entry in np.flatnonzero((lowest < low) | (highest > high))[:1]:
        value = lowest[entry] if lowest[entry] < low[entry] else highest[entry]
        yield CheckFinding(
            "warning",
            "outside-space",
            f"The {name} went outside its space: entry {entry} reached {value:g}, and its bounds "
            f"are {low[entry]:g} and {high[entry]:g}. Widen the bounds, or clip the values.",
        )
    for dtype in sorted(box.dtypes, key=str):
        if not np.can_cast(dtype, np.dtype(box.space.dtype)):
            yield CheckFinding(
                "warning",
                "outside-space",
                f"The {name} has the dtype {dtype}, but its space has {box.space.dtype}. "
                "Make them the same.",
            )


def _judge_scale(name: str, box: BoxRecord) -> Iterator[CheckFinding]:
    lowest, highest = np.ravel(box.lowest).astype(float), np.ravel(box.highest).astype(float)
    sizes = np.maximum(np.abs(lowest), np.abs(highest))
    if sizes.max(initial=0) > _LARGE_OBSERVATION:
        fault = f"entry {sizes.argmax()} reached a size of {sizes.max():.3g}"
    elif 0 < sizes.max(initial=0) < _TINY:
        fault = f"no entry passed a size of {sizes.max():.3g}"
    else:
        return
    yield CheckFinding(
        "warning",
        "observation-scale",
        f"The {name} is badly scaled: {fault}. Bring it to about ±1, or keep "
        "normalize_observations on, as most presets have it.",
    )


def _judge_rewards(play: RandomPlay) -> Iterator[CheckFinding]:
    """Rewards far from unit scale, or that tell no play from any other."""
    largest = np.abs(play.rewards).max()
    returns = {episode.reward for episode in play.episodes}
    if largest > _LARGE_REWARD or 0 < largest < _TINY:
        yield CheckFinding(
            "warning",
            "reward-scale",
            f"The rewards are badly scaled: the largest had a size of {largest:.3g}. Bring them to "
            "about ±1, or keep scale_rewards on, as most presets have it.",
        )
    if largest == 0:
        sameness = "Every reward was 0"
    elif len(returns) == 1 and len(play.episodes) >= _FEW_EPISODES:
        sameness = f"Every episode earned {returns.pop():g}"
    else:
        return
    yield CheckFinding(
        "warning",
        "sparse-reward",
        f"{sameness} in random play, so an agent may find nothing to learn from. "
        "Reward progress toward the goal, or start some episodes near it.",
    )


def _judge_actions(play: RandomPlay, spaces: Spaces) -> Iterator[CheckFinding]:
    """Bounds that are missing or very wide, since they decide how an agent explores."""
    if unbounded := spaces.action.unbounded():
        yield CheckFinding(
            "warning",
            "action-scale",
            f"The action is unbounded ({unbounded[0]}), so it cannot be scaled: agents start by "
            "trying about ±1, and ddpg, td3 and sac refuse it. Give its space finite bounds.",
        )
    for entry, scale in zip(spaces.action.real_entries, spaces.action.scales, strict=True):
        if (
            isinstance(scale, BoxScale)
            and (reach := scale.half_range.max(initial=0)) > _WIDE_ACTION
        ):
            yield CheckFinding(
                "warning",
                "action-scale",
                f"The {label('action', entry.path)} has bounds {2 * reach:.3g} apart. Exploration "
                "is scaled to the whole range, so narrow it if the useful actions lie in a small "
                "part.",
            )
    if play.was_given_masks:
        yield CheckFinding(
            "note", "masks", "The env gives action masks, and every algorithm obeys them."
        )


def _judge_endings(play: RandomPlay, has_time_limit: bool) -> Iterator[CheckFinding]:
    """Episodes that may never end."""
    lengths = {episode.length for episode in play.episodes}
    has_fixed_length = len(lengths) == 1 and len(play.episodes) >= _FEW_EPISODES
    if has_time_limit or play.was_truncated or has_fixed_length:
        return
    danger = (
        "Random play ended every episode, but a trained agent may not"
        if lengths
        else f"No episode ended in {play.steps:,} steps"
    )
    yield CheckFinding(
        "warning",
        "time-limit",
        f"The env shows no time limit. {danger}, and an endless episode is never logged or "
        "reset. Set one with --set max_episode_steps=N, or return truncated=True.",
    )


def describe_agents(env: gym.Env, mapping: PolicyMapping) -> CheckFinding:
    """How a PettingZoo env was read."""
    game: Any = env.unwrapped
    kind = "take turns" if game.is_turn_based else "move at once"
    scoring = (
        "compete, so evaluation counts wins against an opponent"
        if mapping.is_competitive
        else "do not compete, so evaluation gives each one's reward"
    )
    return CheckFinding(
        "note",
        "agents",
        f"Its {len(game.agents)} agents {kind}. They {scoring}; agents.competitive overrules that.",
    )
