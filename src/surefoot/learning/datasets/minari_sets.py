"""Reading a data set that Minari holds on this machine."""

from collections.abc import Mapping
from typing import Any

from surefoot.core.errors import InputError, import_extra
from surefoot.envs.compatibility.info import look_up
from surefoot.envs.compatibility.values import read_reward
from surefoot.envs.durations import as_duration, missing_duration
from surefoot.envs.spaces.actions.masks import JOINT_KEY, mask_in
from surefoot.envs.spaces.observations import MASK_KEY
from surefoot.envs.spaces.writers import BadValueError
from surefoot.kit import Spaces
from surefoot.learning.datasets.recording import Recording
from surefoot.learning.datasets.transitions import Transitions


def read_minari(name: str, spaces: Spaces, step_time: str | None = None) -> Transitions:
    """The steps of a local Minari data set. Nothing is downloaded."""
    minari = import_extra("minari", "minari", "A Minari data set")
    try:
        dataset = minari.load_dataset(name, download=False)
    except FileNotFoundError:
        raise InputError(
            f"Minari has no data set '{name}' on this machine. 'minari list local' shows those "
            f"that it has, and 'minari download {name}' fetches one."
        ) from None
    except (ValueError, OSError, KeyError) as error:
        raise InputError(f"Minari cannot open the data set '{name}': {error}") from None
    spaces.check_serves(
        Spaces(dataset.observation_space, dataset.action_space, spaces.channels), "the data set"
    )
    recording = Recording(spaces)
    for episode in dataset.iterate_episodes():
        try:
            _record(episode, recording, step_time)
        except BadValueError as error:
            raise InputError(f"{error} (in episode {episode.id} of '{name}').") from None
    if not len(recording):
        raise InputError(f"The data set '{name}' has no episodes.")
    return recording.finish()


def _record(episode: Any, recording: Recording, step_time: str | None) -> None:
    """Add an episode to the recording. Some published ones lack their final observation."""
    infos, size = episode.infos or {}, len(episode.rewards)

    def mask_at(step: int) -> Any:
        return mask_in({key: _at(infos.get(key), step) for key in (MASK_KEY, JOINT_KEY)})

    lengths = _length(episode.observations), _length(episode.actions), len(episode.terminations)
    if min(lengths) < size:
        raise BadValueError(
            f"There are {size} rewards, but {lengths[0]} observations, {lengths[1]} actions and "
            f"{lengths[2]} end flags"
        )
    if size:
        recording.begin(_at(episode.observations, 0), mask_at(0))
    durations = _durations(episode.infos or {}, step_time, size) if step_time else [1.0] * size
    for step, reward in enumerate(episode.rewards):
        taken = _at(episode.actions, step), read_reward(reward)
        terminated = bool(episode.terminations[step])
        if step + 1 == lengths[0]:
            recording.act(*taken, terminated, durations[step])
        else:
            shown = _at(episode.observations, step + 1), mask_at(step + 1)
            recording.add(*taken, *shown, terminated, step + 1 == size, durations[step])


def _durations(infos: Mapping[str, Any], key: str, size: int) -> list[float]:
    """Each step's time, from infos that may begin with that of the reset."""
    values = look_up(infos, key)
    if values is None or len(values) < size:
        raise missing_duration(infos, key)
    return [as_duration(value, key) for value in values[len(values) - size :]]


def _length(values: Any) -> int:
    if isinstance(values, Mapping | tuple):
        return min(map(_length, values.values() if isinstance(values, Mapping) else values))
    return len(values)


def _at(values: Any, step: int) -> Any:
    if values is None or step >= _length(values):
        return None
    if isinstance(values, Mapping):
        return {key: _at(part, step) for key, part in values.items()}
    if isinstance(values, tuple):
        return tuple(_at(part, step) for part in values)
    return values[step]
