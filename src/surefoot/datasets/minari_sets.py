"""Reading a data set that Minari holds on this machine."""

from collections.abc import Mapping
from typing import Any

from surefoot.datasets.recording import Recording
from surefoot.datasets.transitions import Transitions
from surefoot.envs.edge.values import read_reward
from surefoot.errors import InputError, import_extra
from surefoot.kit import Spaces
from surefoot.spaces.observations import MASK_KEY, BadValueError


def read_minari(name: str, spaces: Spaces) -> Transitions:
    """It never downloads one."""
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
            _record(episode, recording)
        except BadValueError as error:
            raise InputError(f"{error} (in episode {episode.id} of '{name}').") from None
    if not len(recording):
        raise InputError(f"The data set '{name}' has no episodes.")
    return recording.finish()


def _record(episode: Any, recording: Recording) -> None:
    masks = (episode.infos or {}).get(MASK_KEY)
    recording.begin(_at(episode.observations, 0), _at(masks, 0))
    for step, reward in enumerate(episode.rewards):
        shown = _at(episode.observations, step + 1), _at(masks, step + 1)
        ends = bool(episode.terminations[step]), step + 1 == len(episode.rewards)
        recording.add(_at(episode.actions, step), read_reward(reward), *shown, *ends)


def _at(values: Any, step: int) -> Any:
    if isinstance(values, Mapping):
        return {key: _at(part, step) for key, part in values.items()}
    if isinstance(values, tuple):
        return tuple(_at(part, step) for part in values)
    return None if values is None else values[step]
