"""What a user should know about envs that can be trained on, but perhaps not as they meant."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError
from surefoot.envs.kinds import has_simulator, layers
from surefoot.envs.pools.pool import Pool, Recorder
from surefoot.envs.pools.vector import VectorPool
from surefoot.envs.spaces.actions.codec import ActionCodec
from surefoot.envs.spaces.actions.masks import JOINT_KEY, MOST_COMBINATIONS
from surefoot.envs.spaces.actions.settings import ActionSettings
from surefoot.envs.spaces.nesting import label, pick, text_entries
from surefoot.envs.spaces.observations import ObservationCodec

if TYPE_CHECKING:
    from surefoot.envs.compiled.protocol import JaxEnv

_LARGEST_GRID, _LARGEST_CODE = 32, 31
# The attribute that holds a wrapper's running statistics, and our setting that does its job.
_RUNNING = {"obs_rms": "normalize_observations", "return_rms": "scale_rewards"}
_UNSAVED = (
    "{} keeps running statistics that are not saved, so evaluation, a loaded policy and a resumed "
    "run start from empty ones. Remove it, and set {}=true, which is saved with the policy."
)
SMALL_CODES = (
    "The observation is declared as pixels from 0 to 255, but is a grid of small codes, so it is "
    "read as plain numbers (env.channels=none). To read it as a picture, set env.channels to "
    "first or last."
)


def text_notices(space: gym.Space) -> Iterator[str]:
    """A warning for each entry of text in an observation space, which is left out."""
    for path in text_entries(space):
        yield (
            f"The {label('observation', path)} is text, which the policy does not see. If it "
            "matters, turn it into numbers with a wrapper."
        )


def notices(envs: "Pool | JaxEnv") -> Iterator[str]:
    """Every warning that can be given without stepping the envs."""
    yield from text_notices(envs.observation_space)
    if isinstance(envs, VectorPool) and envs.mode_is_assumed:
        yield (
            "The vector env declares no autoreset mode, so it is taken to reset an env on the step "
            "after its episode ends, until such a step pays a reward. If it resets in the same "
            "step, set env.autoreset=same_step, or episodes may lose their first step. To confirm "
            "the guess, set env.autoreset=next_step."
        )
    for wrapper, setting in _unsaved_statistics(envs):
        yield _UNSAVED.format(wrapper, setting)


def check_observations_can_be_repeated(envs: "Pool | JaxEnv") -> None:
    """Refuse a wrapper without whose statistics the policy would later be shown other numbers."""
    for wrapper, setting in _unsaved_statistics(envs):
        if setting == "normalize_observations":
            raise InputError(
                f"{_UNSAVED.format(wrapper, setting)} Or give it fixed statistics, with "
                "update_running_mean set to False."
            )


def _unsaved_statistics(envs: "Pool | JaxEnv") -> Iterator[tuple[str, str]]:
    """The name of each wrapper that keeps running statistics, and our setting that does its job."""
    if not isinstance(envs, Pool):
        return
    for layer in layers(envs.first):
        for statistics, setting in _RUNNING.items():
            if statistics in vars(layer) and getattr(layer, "update_running_mean", True):
                yield type(layer).__name__, setting


def fitted_actions(envs: "Pool | JaxEnv", actions: ActionSettings, seed: int) -> ActionSettings:
    """`actions`, with `joint_mask` turned on if it is unset and the env's first `info` has one.

    Only an env that could have one is looked at. `seed` is the one that it will be started with.
    """
    options = ActionCodec(envs.action_space).options
    if actions.joint_mask is not None or len(options) < 2 or math.prod(options) > MOST_COMBINATIONS:
        return actions
    if not isinstance(envs, Pool):
        import jax

        info = getattr(jax.eval_shape(envs.reset, jax.random.key(0)), "info", {})
    elif has_simulator(envs.first):
        with envs.locating_faults(lambda: 0):
            info = envs.look(seed)
    else:
        return actions
    return actions if info.get(JOINT_KEY) is None else actions.model_copy(update={JOINT_KEY: True})


def holds_small_codes(envs: "Pool | JaxEnv", codec: ObservationCodec) -> bool:
    """Whether every image is a small grid whose first values are tiny beside its bound of 255."""
    if not codec.images or not all(
        image.brightest == 255 and max(image.shape[1:]) <= _LARGEST_GRID for image in codec.images
    ):
        return False
    look = _FirstLook(codec)
    if isinstance(envs, Pool):
        with envs.locating_faults(lambda: 0):
            envs.start(cast(Recorder, look), list(range(envs.size)))
    else:
        import jax

        look.show(0, envs.reset(jax.random.key(0)).observation, None)
    return all(0 < highest <= _LARGEST_CODE for highest in look.highest)


class _FirstLook:
    """As much of a `Recorder` as starting a pool needs."""

    def __init__(self, codec: ObservationCodec) -> None:
        self._check, self._parts = codec.checker(), codec.image_entries
        self.highest = np.zeros(len(self._parts))

    def show(self, env: int, observation: Any, mask: Any) -> None:
        self._check(observation)
        found = [np.max(np.asarray(pick(observation, part.path))) for part in self._parts]
        self.highest = np.maximum(self.highest, found)
