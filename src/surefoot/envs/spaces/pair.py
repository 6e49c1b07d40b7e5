"""An env's two spaces with their codecs, and their stored form."""

import json
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from surefoot.core.errors import InputError
from surefoot.envs.spaces.actions.codec import ActionCodec, action_settings
from surefoot.envs.spaces.actions.masks import JointMask
from surefoot.envs.spaces.nesting import without_keys, without_text
from surefoot.envs.spaces.observations import MASK_KEY, ObservationCodec
from surefoot.envs.spaces.sizing import MaxRows, choose_max_rows
from surefoot.envs.spaces.wording import brief
from surefoot.envs.spaces.writers import BadValueError

if TYPE_CHECKING:
    from surefoot.envs.spaces.actions.settings import ActionSettings
    from surefoot.envs.spaces.arrays import Seen

SAME_SPACES = "Use an env with the same spaces and wrappers."


class Spaces:
    """An env's observation and action spaces, as codecs. Equal spaces compare and hash equal.

    `observation` has the `space` itself, its named `entries`, the number `n_reals` of its reals,
    the `symbol_options` of each discrete number, and its `images`. `action` has its `space`, its
    `n_reals`, and the `options` of each discrete choice. `max_rows` has the rows that each
    Sequence and Graph is padded to. `has_proposal` is whether the policy improves a rule.
    `privileged` has the keys of the observation that only critics read.
    """

    def __init__(
        self,
        observation: gym.Space,
        action: gym.Space,
        channels: str = "auto",
        state_size: int = 0,
        actions: "ActionSettings | None" = None,
        max_rows: MaxRows = None,
        original: "Spaces | None" = None,
        has_proposal: bool = False,
        privileged: tuple[str, ...] = (),
    ) -> None:
        for role, space in (("observation", observation), ("action", action)):
            if not isinstance(space, gym.Space):
                raise InputError(
                    f"The {role} space must be a Gymnasium space, not {space!r:.80}. "
                    "For an env on the old Gym API, take its spaces from gymnasium.spaces."
                )
        self.action = ActionCodec(action, actions, has_proposal)
        self.max_rows = choose_max_rows(observation, self.action, max_rows)
        seen = without_text(observation)
        n_proposed = len(self.action.options) + self.action.n_reals if has_proposal else 0
        self.observation = ObservationCodec(
            seen, channels, state_size, self.max_rows, n_proposed, privileged
        )
        self.privileged = privileged
        self.channels, self._state_size, self.has_proposal = channels, state_size, has_proposal
        self.original: Spaces = original or self
        """The spaces that a policy was trained on, if these differ only in their numbers of rows.

        Sizes may coincide by chance here, so what an action follows is read from those.
        """
        self._identity = json.dumps([self.to_data(), original and original.to_data()])

    def blank_seen(self, *batch: int) -> "Seen":
        """A `Seen` of NumPy zeros whose leading axes are `batch`, with every action allowed."""
        from surefoot.envs.spaces.arrays import Seen

        mask: Any = np.ones((*batch, self.action.mask_width), bool)
        first: Any = np.zeros(batch, bool)
        return Seen(self.observation.blank(*batch), mask, first)

    def read_mask(self, observation: Any, mask: Any, is_final: bool) -> np.ndarray | None:
        """The flags of `Seen.mask`, from `mask` or the observation. None allows everything."""
        if not self.action.options:
            return None
        masks = self.action.masks
        try:
            if self.observation.holds_mask:
                if mask is None:
                    mask = observation[MASK_KEY]
                elif masks.is_joint or isinstance(mask, JointMask):
                    mask = JointMask(
                        masks.flatten(mask).reshape(masks.shape), observation[MASK_KEY]
                    )
        except (BadValueError, KeyError) as error:
            if is_final:  # Nothing is chosen there, so the env owes no mask.
                return None
            if isinstance(error, KeyError):
                raise BadValueError(f"The observation has no '{MASK_KEY}'") from None
            raise
        return None if mask is None else masks.read(mask, is_final)

    def check_serves(self, other: "Spaces", whose: str, remedy: str = SAME_SPACES) -> None:
        """Refuse `other` unless a policy for these spaces can act in it."""
        if found := misfit(self, other):
            role, expected, actual = found
            own = "differs in some entries" if actual == expected else f"is {expected}"
            raise InputError(
                f"The {role} space of {whose} is {actual}, but the policy's {own}. {remedy}"
            )

    def with_spaces(
        self, observation: gym.Space, action: gym.Space, max_rows: MaxRows = None
    ) -> "Spaces":
        """Other spaces, read by the same settings, and with the same `original`."""
        settings = self.channels, self._state_size, self.action.settings
        rest = self.original, self.has_proposal, self.privileged
        return Spaces(observation, action, *settings, max_rows, *rest)

    def describe(self) -> str:
        """The two spaces in words, a line for each."""
        seen = brief(self.observation.space)
        if self.max_rows:
            sizes = " and ".join(map(str, self.max_rows.values()))
            seen += f", padded to {sizes} rows (env.max_rows)"
        if self.privileged:
            seen += f"; for the critic alone: {', '.join(self.privileged)}"
        return f"Observations: {seen}\nActions: {brief(self.action.space)}"

    def to_data(self) -> dict[str, Any]:
        """The spaces as JSON data."""
        data: dict[str, Any] = {
            "observation": _describe(self.observation.space),
            "action": _describe(self.action.space),
            "channels": self.channels,
        }
        if self._state_size:
            data["state_size"] = self._state_size
        if self.max_rows:
            data["max_rows"] = self.max_rows
        if self.has_proposal:
            data["has_proposal"] = True
        if self.privileged:
            data["privileged"] = list(self.privileged)
        if actions := self.action.in_force:
            data["actions"] = actions
        return data

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Spaces":
        """The inverse of `to_data`."""
        own = _build(data["observation"]), _build(data["action"])
        actions = action_settings(data["actions"]) if "actions" in data else None
        rest = {key: data[key] for key in ("state_size", "max_rows", "has_proposal") if key in data}
        privileged = tuple(data.get("privileged", ()))
        return cls(*own, data["channels"], actions=actions, privileged=privileged, **rest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spaces) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


def misfit(ours: Spaces, other: Spaces) -> tuple[str, str, str] | None:
    """Why a policy for `ours` cannot act in `other`: the role, and the two spaces in words."""
    mine = ours.observation.actor_space
    theirs = without_keys(other.observation.space, ours.privileged)
    if _without_bounds(_describe(mine)) != _without_bounds(_describe(theirs)):
        return "observation", brief(mine), brief(theirs)
    if _describe(ours.action.space) != _describe(other.action.space):
        return "action", brief(ours.action.space), brief(other.action.space)
    return None


def _describe(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        keys = sorted(space.spaces, key=str)
        return {"type": "Dict", "keys": keys, "parts": [_describe(space[key]) for key in keys]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [_describe(part) for part in space.spaces]}
    if isinstance(space, spaces.Sequence):
        return {"type": "Sequence", "stack": space.stack, "parts": [_describe(space.feature_space)]}
    if isinstance(space, spaces.Graph):
        parts = [part for part in (space.node_space, space.edge_space) if part is not None]
        return {"type": "Graph", "parts": [_describe(part) for part in parts]}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": list(space.shape)}
    if isinstance(space, spaces.MultiDiscrete):
        values = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", "dtype": str(space.dtype), **values}
    bounds = {"low": _bound(space.low), "high": _bound(space.high)}
    return {"type": "Box", "dtype": str(space.dtype), "shape": list(space.shape), **bounds}


def _bound(values: np.ndarray) -> Any:
    is_uniform = values.size and (values == values.flat[0]).all()
    return values.flat[0].item() if is_uniform else values.tolist()


def _build(data: dict[str, Any]) -> gym.Space:
    parts: list[Any] = [_build(part) for part in data.get("parts", ())]
    match data["type"]:
        case "Dict":
            return spaces.Dict(dict(zip(data["keys"], parts, strict=True)))
        case "Tuple":
            return spaces.Tuple(parts)
        case "Sequence":
            return spaces.Sequence(parts[0], stack=data["stack"])
        case "Graph":
            return spaces.Graph(parts[0], parts[1] if len(parts) > 1 else None)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"])
        case "MultiBinary":
            shape = data["shape"]
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], data["dtype"], start=data["start"])
    low, high = (np.full(data["shape"], data[end], data["dtype"]) for end in ("low", "high"))
    return spaces.Box(low, high, dtype=data["dtype"])


def _without_bounds(data: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in data.items() if key not in ("low", "high", "dtype")}
    return kept | {"parts": [_without_bounds(part) for part in data.get("parts", ())]}
