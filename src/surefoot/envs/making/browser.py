"""MiniWoB's web pages in real Chromium, as envs with pictures in and a grid of clicks out."""

import base64
import io
import json
import math
import threading
import time
from collections.abc import Iterator
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec, load_env_creator

from surefoot.core.config.mistakes import suggest
from surefoot.core.config.settings import CountOrZero, Settings
from surefoot.core.errors import InputError, import_extra
from surefoot.envs.compatibility.reading import Transition
from surefoot.envs.making.chromium import Chromium
from surefoot.envs.settings import BrowserSettings

_PREFIX = "miniwob/"
_CONTROL_TAGS = ("A", "BUTTON", "INPUT", "OPTION", "SELECT", "TEXTAREA")
# The longest delay that a JavaScript timer takes: 24 days. Clicks are limited instead of time.
_START = """
    core.endEpisode(0);
    core.EPISODE_MAX_TIME = 2 ** 31 - 1;
    core.setDataMode(%s);
    Math.seedrandom(%d);
    core.startEpisodeReal();
    new Promise(function wait(ready) { WOB_TASK_READY ? ready() : setTimeout(wait, 10, ready) })
"""
# A page has no elements to give while a click is loading another into its frame.
_ELEMENTS = "(() => { try { return core.getDOMInfo() } catch { return null } })()"


class _PageArguments(Settings):
    """What `env.kwargs` may hold."""

    render_mode: Literal["human", "rgb_array"] | None = None
    data_mode: str = "train"
    wait_ms: CountOrZero = 0


def is_browser(env_id: str) -> bool:
    """Whether `env_id` has the form of a MiniWoB id. Nothing is imported."""
    bare = env_id.removeprefix("miniwob:")
    return bare.startswith(_PREFIX) and ":" not in bare


def make_browser(env_id: str, settings: BrowserSettings, kwargs: dict[str, Any]) -> gym.Env:
    """One MiniWoB task in a browser of its own."""
    env_id = env_id.removeprefix("miniwob:")
    import_extra("miniwob", "browser", f"The env {env_id}")
    tasks = [name for name in gym.registry if name.startswith(_PREFIX)]
    if env_id not in tasks:
        raise InputError(f"MiniWoB has no env '{env_id}'. {suggest(env_id, tasks)}")
    arguments = _PageArguments.parse(kwargs, "env.kwargs")
    task: Any = load_env_creator(str(gym.spec(env_id).entry_point))
    return BrowserEnv(task.subdomain, settings, arguments)


class BrowserEnv(gym.Env):
    """One MiniWoB task, whose reward ignores time.

    Action `row * columns + column` clicks that cell's centre.
    """

    # Pages have timers and animations, so replaying the clicks need not give the same page.
    restorable = False

    def __init__(self, task: str, settings: BrowserSettings, arguments: _PageArguments) -> None:
        self.metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 2}
        self.render_mode = arguments.render_mode
        self._settings, self._arguments = settings, arguments
        self._images = import_extra("PIL.Image", "browser", "A browser env")
        url, self._width, self._height = _page_of(task)
        picture = spaces.Box(0, 255, (*settings.size, 3), np.uint8)
        both = spaces.Dict({"screenshot": picture, "elements": picture})
        self.observation_space = both if settings.observe == "both" else picture
        self.action_space = spaces.Discrete(math.prod(settings.grid))
        self.spec = EnvSpec(_PREFIX + task, max_episode_steps=settings.max_steps)
        self._steps = 0
        self.browser = Chromium(self._width, self._height, headless=self.render_mode != "human")
        try:
            self.browser.visit(url)
        except BaseException:
            self.close()
            raise

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        page_seed = self.np_random.integers(2**53)
        self.browser.evaluate(_START % (json.dumps(self._arguments.data_mode), page_seed))
        observation, _, _ = self._look()
        return observation, {}

    def step(self, action: Any) -> Transition:
        columns, rows = self._settings.grid
        row, column = divmod(int(action), columns)
        self.browser.click(
            (column + 0.5) * self._width / columns, (row + 0.5) * self._height / rows
        )
        self._steps += 1
        observation, reward, terminated = self._look()
        truncated = not terminated and self._steps >= self._settings.max_steps
        info = {"is_success": terminated and reward > 0} if terminated or truncated else {}
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        return np.array(self._screenshot()) if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        self.browser.close()

    def _look(self) -> tuple[Any, float, bool]:
        """The observation, the reward, and whether the task is over."""
        time.sleep(self._arguments.wait_ms / 1000)
        observe = self._settings.observe
        tree = "null" if observe == "screenshot" else _ELEMENTS
        script = f"JSON.stringify([WOB_DONE_GLOBAL, WOB_RAW_REWARD_GLOBAL, {tree}])"
        done, reward, root = json.loads(self.browser.evaluate(script))
        pictures = {}
        if observe != "elements":
            pictures["screenshot"] = self._shrink(self._screenshot())
        if observe != "screenshot":
            drawing = draw_elements(root, self._width, self._height)
            pictures["elements"] = self._shrink(self._images.fromarray(drawing))
        return pictures.get(observe, pictures), float(reward), bool(done)

    def _screenshot(self) -> Any:
        png = self.browser.call(("Page.captureScreenshot", {"optimizeForSpeed": True}))["data"]
        return self._images.open(io.BytesIO(base64.b64decode(png))).convert("RGB")

    def _shrink(self, image: Any) -> np.ndarray:
        return np.array(image.resize(self._settings.size[::-1], self._images.Resampling.BOX))


def draw_elements(root: dict[str, Any] | None, width: int, height: int) -> np.ndarray:
    """MiniWoB's tree of elements as filled rectangles in three channels.

    The channels are controls; other leaves, such as text; and what is focused, ticked or filled.
    """
    picture = np.zeros((height, width, 3), np.uint8)
    for element in _descendants(root or {"children": []}):
        left, top = element["left"], element["top"]
        edges = (top, top + element["height"], left, left + element["width"])
        top, bottom, left, right = (max(round(edge), 0) for edge in edges)
        area = picture[top:bottom, left:right]
        if element["tag"].upper().split("_")[0] in _CONTROL_TAGS:
            area[..., 0] = 255
        elif not element["children"]:
            area[..., 1] = 255
        if element.get("value") or element.get("focused"):
            area[..., 2] = 255 if element.get("value") else 128
    return picture


def _descendants(element: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for child in element["children"]:
        yield child
        yield from _descendants(child)


def _page_of(task: str) -> tuple[str, int, int]:
    """A task's address, width and height."""
    from miniwob import constants

    pages = Path(constants.__file__).parent / "html"
    if task.startswith("flight."):
        # These pages reach into a frame, which a browser allows only when they are served.
        url = f"{_serve(pages)}/{task.replace('.', '/')}/wrapper.html"
        return url, constants.FLIGHT_TASK_WIDTH, constants.FLIGHT_TASK_HEIGHT
    url = (pages / "miniwob" / f"{task}.html").as_uri()
    return url, constants.TASK_WIDTH, constants.TASK_HEIGHT


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """Keep requests off standard error."""


@cache
def _serve(folder: Path) -> str:
    """Serve a folder on loopback for as long as this process lives, and give its address."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=str(folder)))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
