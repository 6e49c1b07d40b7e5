"""Reading what a vector env gives, as each of its envs' own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from surefoot.envs.compatibility.reading import MASK_SOURCE, final_mask, mask_source
from surefoot.envs.compatibility.values import read_flag, read_info
from surefoot.envs.spaces.writers import BadValueError

# Gymnasium's name for it, its earlier one, and Stable-Baselines3's.
_FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


def each_env(values: Any, size: int, name: str) -> Sequence[Any]:
    """One entry for each env. A lone value, such as None, is every env's."""
    if not isinstance(values, list | tuple):
        values = np.asarray(values).tolist()
        if not isinstance(values, list):
            return [values] * size
    if len(values) != size:
        raise BadValueError(f"The vector env gave {len(values)} {name} for its {size} envs")
    return values


def read_flags(flags: Any, size: int, name: str) -> list[bool]:
    """Each env's `terminated` or `truncated`."""
    entries = each_env(flags, size, f"{name} flags")
    return [flag if type(flag) is bool else read_flag(flag, name) for flag in entries]


def split_observations(envs: VectorEnv, observations: Any) -> Sequence[Any]:
    """Each env's observation, from a batch or from a list of them."""
    if isinstance(observations, list | np.ndarray):
        rows = list(observations)
    else:
        try:
            rows = list(iterate(envs.observation_space, observations))
        except (TypeError, LookupError, ValueError) as error:
            raise BadValueError(f"The observations do not fit their space: {error!r}") from None
    return each_env(rows, envs.num_envs, "observations")


def info_of(infos: Any, index: int) -> Mapping[str, Any]:
    """One env's part of a vector env's info, where `_key` says which envs gave `key`."""
    if not isinstance(infos, Mapping):
        is_list = isinstance(infos, list | tuple | np.ndarray) and index < len(infos)
        return read_info(infos[index]) if is_list else {}
    info = {}
    for key, values in infos.items():
        given = infos.get(f"_{key}")
        if not str(key).startswith("_") and (given is None or given[index]):
            if isinstance(values, Mapping):
                info[key] = info_of(values, index)
            elif (isinstance(values, list | tuple) or np.ndim(values)) and index < len(values):
                info[key] = values[index]
    return info


def final_observation(info: Mapping[str, Any]) -> Any:
    """What an env that was reset in the same step ended with; None if it does not say."""
    return next((info[key] for key in _FINAL_KEYS if info.get(key) is not None), None)


class VectorMasks:
    """The `action_masks` of a vector env that has been reset: its own, or else its envs'."""

    def __init__(self, envs: VectorEnv) -> None:
        core: Any = envs.unwrapped
        self._size, self._together = envs.num_envs, mask_source(envs)
        self._apart = list(map(mask_source, core.envs)) if isinstance(core, SyncVectorEnv) else []
        asks_workers = not (self._together or self._apart) and hasattr(core, "call")
        if asks_workers and all(core.call("has_wrapper_attr", MASK_SOURCE)):
            self._together = lambda: core.call(MASK_SOURCE)

    def read(self, ended: Sequence[bool]) -> Sequence[Any]:
        """Each env's mask, or None. One that has `ended`, and is not yet reset, need not answer."""
        if self._together:
            return each_env(self._together(), self._size, "action masks")
        if not any(self._apart):
            return [None] * self._size
        return [
            final_mask(None, own) if is_over else own and own()
            for own, is_over in zip(self._apart, ended, strict=True)
        ]
