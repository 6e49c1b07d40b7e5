"""One Chromium page, driven by the DevTools protocol over a pair of pipes.

There is no driver process and no port. Chromium quits when the pipes close, so it ends with
this process however that ends.
"""

import json
import os
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from typing import IO, Any

from surefoot.core.errors import InputError, TrainingError

_BINARY_VARIABLE = "MINIWOB_CHROME_BINARY"
_BINARY_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_ANSWER_SECONDS = 60
_QUIT_SECONDS = 5
_OFFLINE_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    # With the older spelling, ~NOTFOUND, Chromium still probes for an IPv6 route.
    "--host-resolver-rules=MAP * ^NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
)
_LIGHT_FLAGS = (
    "--disable-gpu",
    "--disable-extensions",
    "--disable-background-timer-throttling",
    "--disable-renderer-backgrounding",
    "--hide-scrollbars",
    "--mute-audio",
    "--password-store=basic",
    "--use-mock-keychain",
)
# Chromium reads descriptor 3 and writes 4. The shell outlives it, to remove its profile.
_LAUNCHER = 'profile=$1; shift; "$@" 3<&0 4>&1 </dev/null >&2; rm -rf "$profile"'

Command = tuple[str, dict[str, Any]]


def find_chromium() -> str:
    """The browser's program, or an error that says how to install it."""
    if sys.platform == "win32":
        raise InputError("Browser envs need Linux or macOS. On Windows, run Surefoot in WSL.")
    chosen = os.environ.get(_BINARY_VARIABLE)
    if found := next(filter(None, map(shutil.which, [chosen] if chosen else _BINARY_NAMES)), None):
        return found
    cause = f"{_BINARY_VARIABLE}, '{chosen}', is not a program" if chosen else "none is on PATH"
    raise InputError(
        f"Browser envs need Chromium, but {cause}. On Debian, install it with: "
        f"sudo apt-get install chromium. Or set {_BINARY_VARIABLE} to Chrome's or Chromium's path."
    )


class Chromium:
    """A browser of its own, showing one blank page of the given size."""

    def __init__(self, width: int, height: int, headless: bool = True) -> None:
        program = find_chromium()
        profile = tempfile.mkdtemp(prefix="surefoot-chromium-")
        flags = ["--remote-debugging-pipe", f"--user-data-dir={profile}"]
        flags += [*_OFFLINE_FLAGS, *_LIGHT_FLAGS, *(["--headless"] if headless else [])]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")  # As root, Chromium cannot start in its sandbox.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process: Any = subprocess.Popen(
            ["/bin/sh", "-c", _LAUNCHER, "sh", profile, program, *flags, "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "XDG_CONFIG_HOME": profile},
            start_new_session=True,  # Ctrl-C must reach the run alone, so that it can save.
        )
        self._quit = weakref.finalize(self, _quit, self._process, self._log, profile)
        self._unread = b""
        self._sent = 0
        self._session: dict[str, str] = {}
        try:
            self._attach(width, height)
        except BaseException:
            self.close()
            raise

    def call(self, *commands: Command) -> dict[str, Any]:
        """Send commands at once, wait for them all, and give the last one's result."""
        if not self._quit.alive:
            raise TrainingError("The browser has been closed. Make a new env.")
        waiting = {self._send(*command) for command in commands}
        last, result = max(waiting), {}
        while waiting:
            message = self._receive()
            if message.get("method") == "Page.javascriptDialogOpening":
                self._send("Page.handleJavaScriptDialog", {"accept": True})
            elif message.get("id") in waiting:
                waiting.remove(message["id"])
                if "error" in message:
                    raise TrainingError(f"The browser refused a command: {message['error']}")
                if message["id"] == last:
                    result = message["result"]
        return result

    def evaluate(self, script: str) -> Any:
        """The value of JavaScript run in the page, once it has settled if it is a promise."""
        options = {"expression": script, "returnByValue": True, "awaitPromise": True}
        answer = self.call(("Runtime.evaluate", options))
        if "exceptionDetails" in answer:
            raise TrainingError(f"The page's script failed: {answer['result'].get('description')}")
        return answer["result"].get("value")

    def visit(self, url: str) -> None:
        """Load a page, and wait for its `onload` handlers."""
        if failure := self.call(("Page.navigate", {"url": url})).get("errorText"):
            raise TrainingError(f"The browser cannot load {url}: {failure}")
        self.evaluate(
            "new Promise(loaded => document.readyState == 'complete' ? loaded()"
            " : addEventListener('load', () => setTimeout(loaded)))"
        )

    def click(self, x: float, y: float) -> None:
        """Move the mouse to a point of the page and click there."""
        button = {"x": x, "y": y, "button": "left", "clickCount": 1}
        self.call(
            ("Input.dispatchMouseEvent", {"type": "mouseMoved", "x": x, "y": y}),
            ("Input.dispatchMouseEvent", {"type": "mousePressed", **button}),
            ("Input.dispatchMouseEvent", {"type": "mouseReleased", **button}),
        )

    def close(self) -> None:
        """End the browser. This happens by itself if the object is dropped or Python exits."""
        self._quit()

    def _attach(self, width: int, height: int) -> None:
        try:
            targets = self.call(("Target.getTargets", {}))["targetInfos"]
        except TrainingError as error:
            raise InputError(f"Chromium does not start. {error}") from None
        page = next((target for target in targets if target["type"] == "page"), None)
        page = page or self.call(("Target.createTarget", {"url": "about:blank"}))
        options = {"targetId": page["targetId"], "flatten": True}
        self._session = {"sessionId": self.call(("Target.attachToTarget", options))["sessionId"]}
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call(
            ("Page.enable", {}),
            ("Emulation.setFocusEmulationEnabled", {"enabled": True}),
            ("Emulation.setDeviceMetricsOverride", screen),
        )

    def _send(self, method: str, params: dict[str, Any]) -> int:
        self._sent += 1
        message = {"id": self._sent, "method": method, "params": params, **self._session}
        with suppress(BrokenPipeError):  # The next read reports it, with Chromium's last words.
            self._process.stdin.write(json.dumps(message).encode() + b"\0")
            self._process.stdin.flush()
        return self._sent

    def _receive(self) -> dict[str, Any]:
        while b"\0" not in self._unread:
            with selectors.DefaultSelector() as selector:
                selector.register(self._process.stdout, selectors.EVENT_READ)
                if not selector.select(_ANSWER_SECONDS):
                    raise TrainingError(f"The browser gave no answer in {_ANSWER_SECONDS} seconds.")
            if not (chunk := os.read(self._process.stdout.fileno(), 1 << 16)):
                self._log.seek(0)
                words = self._log.read()[-500:].decode(errors="replace").strip()
                raise TrainingError(f"The browser quit. Its last output: {words or 'none'}")
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)


def _quit(process: Any, log: IO[bytes], profile: str) -> None:
    for file in (process.stdin, process.stdout, log):
        with suppress(OSError):
            file.close()
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_QUIT_SECONDS)
    finally:
        # The group holds only what we started: a browser that hangs, and its helpers.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        shutil.rmtree(profile, ignore_errors=True)
