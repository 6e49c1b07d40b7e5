"""Watching an env: in a window, or as a video that is written as it plays."""

import ctypes.util
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.errors import InputError, TrainingError, import_extra, missing_extra

_CODECS = {".mp4": ("libx264", "yuv420p"), ".gif": ("gif", "rgb8")}
_DEFAULT_FPS = 30
_FASTEST_GIF = 50  # Viewers slow a frame of under 20 ms to 100 ms, so faster ones are dropped.
_INSTALL_GL = "Without a display, MuJoCo needs OSMesa or EGL: apt-get install libosmesa6"


def check_video_file(path: Path) -> None:
    """Refuse a video that could not be written, before anything is played."""
    if path.suffix.lower() not in _CODECS:
        raise InputError(f"A video's name must end in .mp4 or .gif, and {path} does not.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


class Camera(gym.Wrapper):
    """A wrapper that records episodes as video.

    At each episode's first step it asks `choose_file` where to record it, if anywhere. Episodes
    that are given the same file follow one another in it.
    """

    def __init__(self, env: gym.Env) -> None:
        self._ffmpeg = import_extra("imageio_ffmpeg", "video", "Recording video")
        _make_pictures(env)
        super().__init__(env)
        self.choose_file: Callable[[], Path | None] = lambda: None
        self._file: Path | None = None
        self._encoder: subprocess.Popen[bytes] | None = None
        self._is_first_step = False

    def reset(self, **arguments: Any) -> Any:
        self._is_first_step = True
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        if self._is_first_step:
            self._is_first_step = False
            if (file := self.choose_file()) != self._file:
                self.finish()
                self._file = file
            self._shoot()
        result = self.env.step(action)
        self._shoot()
        return result

    def _shoot(self) -> None:
        if self._file is None:
            return
        frame = np.asarray(self.env.render())
        if frame.dtype.kind == "f" and frame.max() <= 1:
            frame = frame * 255
        try:
            if self._encoder is None:
                self._encoder = self._open(self._file, frame)
            assert self._encoder.stdin is not None
            self._encoder.stdin.write(frame.astype(np.uint8).tobytes())
        except OSError as error:
            file = self._file
            self.finish()
            raise TrainingError(f"Cannot write the video {file}: {error}") from None

    def _open(self, file: Path, frame: np.ndarray) -> subprocess.Popen[bytes]:
        """imageio's own writer would fork this process, which JAX does not allow."""
        file.parent.mkdir(parents=True, exist_ok=True)
        (codec, pixels), (height, width, _) = _CODECS[file.suffix.lower()], frame.shape
        fps = self.metadata.get("render_fps") or _DEFAULT_FPS
        filters = "pad=ceil(iw/2)*2:ceil(ih/2)*2"  # H.264 needs even sides.
        if codec == "gif" and fps > _FASTEST_GIF:
            filters += f",fps={_FASTEST_GIF}:eof_action=pass"
        source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
        target = f"-vf {filters} -vcodec {codec} -pix_fmt {pixels}"
        arguments = f"-y -v error {source} {target}".split()
        return subprocess.Popen(
            [self._ffmpeg.get_ffmpeg_exe(), *arguments, file.absolute()],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C must not end it before the file is whole.
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # So on Windows.
        )

    def finish(self) -> None:
        """Close the file being written."""
        file, encoder, self._file, self._encoder = self._file, self._encoder, None, None
        if encoder is not None:
            _, complaint = encoder.communicate()
            if encoder.returncode:
                reason = complaint.decode(errors="replace").strip()
                raise TrainingError(f"Cannot write the video {file}: {reason:.300}")

    def close(self) -> None:
        self.finish()
        super().close()


def in_window(env: gym.Env) -> gym.Env:
    """`env`, shown live at its own frame rate."""
    if env.render_mode == "human":
        return env
    if not (_has_display() or "SDL_VIDEODRIVER" in os.environ):
        raise InputError("There is no display to open a window on. Record a video instead.")
    import_extra("pygame", "video", "A live window")
    _make_pictures(env)
    env = gym.Wrapper(env)
    env.metadata = {**env.metadata, "render_fps": env.metadata.get("render_fps") or _DEFAULT_FPS}
    return gym.wrappers.HumanRendering(env)


def _make_pictures(env: gym.Env) -> None:
    """Make `env.render` give RGB arrays, and try it once, so that a failure comes now."""
    name = type(env.unwrapped).__name__
    if env.render_mode != "rgb_array":
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise InputError(
                f"{name} cannot be rendered: its metadata's render_modes lack 'rgb_array'."
            )
        env.unwrapped.render_mode = "rgb_array"
    env.reset(seed=0)
    is_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
    try:
        with _offscreen_gl(is_mujoco):
            frame = np.asarray(env.render())
    except gym.error.DependencyNotInstalled as error:
        raise missing_extra("video", f"Rendering {name}") from error
    except Exception as error:
        if not is_mujoco or isinstance(error, InputError):
            raise
        raise InputError(f"{name} cannot be rendered ({error}). {_INSTALL_GL}") from error
    if frame.ndim != 3 or frame.shape[2] != 3:
        raise InputError(
            f"{name}.render must give an RGB array, and gave shape {frame.shape}. "
            "If it must know at construction, set env.kwargs.render_mode=rgb_array."
        )


@contextmanager
def _offscreen_gl(is_mujoco: bool) -> Iterator[None]:
    """Choose MuJoCo's back end for its first picture. Its default aborts without a display."""
    if not is_mujoco or _has_display() or "MUJOCO_GL" in os.environ:
        yield
        return
    found = [name for name in ("OSMesa", "EGL") if ctypes.util.find_library(name)]
    if not found:
        raise InputError(f"The env cannot be rendered here. {_INSTALL_GL}")
    os.environ["MUJOCO_GL"] = found[0].lower()
    try:
        yield
    finally:
        del os.environ["MUJOCO_GL"]


def _has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
