"""Which episodes are shown in a window, and which are recorded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym

from surefoot.core.errors import InputError
from surefoot.envs.compatibility.reading import CompatibilityWrapper
from surefoot.envs.wrappers.rendering import Camera, in_window
from surefoot.rollout.history import History


class Watch:
    """The camera and the window, if any, on the first env of a pool."""

    def __init__(self, video: bool = False, window: bool = False) -> None:
        self._video, self._window = video, window
        self._camera: Camera | None = None
        self._is_attached = False

    def __bool__(self) -> bool:
        return self._video or self._window

    def attach(self, env: gym.Env) -> gym.Env:
        """`env` behind the camera and the window."""
        self._is_attached = True
        env = CompatibilityWrapper(env)
        if self._video:
            env = self._camera = Camera(env)
        return in_window(env) if self._window else env

    def check_attached(self) -> None:
        """Refuse to go on if there was no single env to watch."""
        if self and not self._is_attached:
            raise InputError(
                "An env in a worker or a vector env cannot be shown or recorded. "
                "Watch the evaluations instead (eval.video, or surefoot eval --render)."
            )

    def record(self, choose_file: Callable[[], Path | None]) -> None:
        """From the next episode on, record each into the file that `choose_file` gives."""
        if self._camera:
            self._camera.choose_file = choose_file

    def record_training(self, folder: Path, every: int, history: History) -> None:
        """Record the first env's next episode each time that `every` more have ended."""
        recorded = history.episode

        def choose_file() -> Path | None:
            nonlocal recorded
            if (history.episode + 1) // every == recorded // every:
                return None
            recorded = history.episode + 1
            return folder / f"episode-{recorded:06d}.mp4"

        self.record(choose_file)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Finish any video when the block ends."""
        try:
            yield
        finally:
            self.finish()

    def finish(self) -> None:
        """Stop recording, and close the file."""
        if self._camera:
            self._camera.choose_file = lambda: None
            self._camera.finish()
