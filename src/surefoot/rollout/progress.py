"""Showing how a run is going: live on a terminal or in a notebook, and as lines when piped."""

import html
import logging
import math
import sys
import time
from collections import deque
from datetime import timedelta
from statistics import fmean
from typing import Any

from surefoot.algorithms.registry import is_offline
from surefoot.core.errors import one_line
from surefoot.core.processes.terminal import Outlet, say
from surefoot.envs.multi_agent.scoring import reward_columns
from surefoot.rollout.history import History
from surefoot.runs.logs.limits import logged_standings
from surefoot.settings.schema import RunSettings

logger = logging.getLogger("surefoot")
_RECENT_EPISODES = 20
_LIVE_INTERVAL = 0.2
_RATE_SAMPLES = 50


def in_notebook() -> bool:
    """Whether this process is a Jupyter kernel."""
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


class Progress:
    """A run's progress on standard error. If not `shown`, messages go to the `surefoot` logger."""

    def __init__(self, shown: bool) -> None:
        self._shown = shown
        self._live: Any = None
        self._best, self._episodes_seen = -math.inf, 0
        self._samples: deque[tuple[float, int, float]] = deque(maxlen=_RATE_SAMPLES)
        self._last_shown, self._last_sampled = time.monotonic(), -math.inf

    def say(self, message: str) -> None:
        """Show one line."""
        if self._shown:
            say(message)
        else:
            logger.info(message)

    def follow(self, settings: RunSettings) -> None:
        """Learn how long the run is, and how often to write a line, before the first `update`."""
        self._settings = settings

    def update(self, history: History) -> None:
        """Show the present state, if it is time to."""
        if not self._shown:
            return
        now, is_live = time.monotonic(), in_notebook() or Outlet(sys.stderr).isatty()
        share = self._share_done(history)
        if now - self._last_sampled >= _LIVE_INTERVAL:
            self._last_sampled = now
            self._samples.append((now, history.step, share))
        if now - self._last_shown < (_LIVE_INTERVAL if is_live else self._settings.log.interval):
            return
        self._last_shown = now
        if is_live:
            self._draw(share, self._line(history, now, share))
        else:
            self.say(self._line(history, now, share))

    def _line(self, history: History, now: float, share: float) -> str:
        # Compiling lies between the first sample and the second, so rates start from the second.
        then, step_then, share_then = self._samples[min(1, len(self._samples) - 1)]
        elapsed, total = max(now - then, 1e-9), self._settings.steps
        parts = [f"{history.step:,}" + (f"/{total:,}" if total else "") + " steps"]
        if not is_offline(self._settings.algorithm):
            parts.append(f"{history.episode:,} episodes")
        if history.step > step_then:
            parts.append(f"{(history.step - step_then) / elapsed:,.0f} steps/s")
        if rewards := self.rewards(history):
            parts.append(rewards)
        if share > share_then:
            left = max(1 - share, 0) * elapsed / (share - share_then)
            parts.append(f"{timedelta(seconds=round(min(left, 1e9)))} left")
        return one_line(" | ".join(parts))

    def rewards(self, history: History) -> str:
        """The recent and the best reward, and any limits; empty before the first episode."""
        episodes, settings = history.tables["episodes"], self._settings
        rewards = episodes.columns["reward"]
        if not rewards:
            return ""
        self._best = max(self._best, max(rewards[self._episodes_seen :], default=-math.inf))
        self._episodes_seen = len(rewards)
        rows = slice(-_RECENT_EPISODES, None)
        recent = rewards[rows]
        unseen = settings.limits.keys() - history.info_keys
        limits = map(str, logged_standings(episodes, rows, settings.limits, unseen))
        teams = [
            f"{team} {fmean(own):.4g}"
            for team, column in reward_columns(settings.agents.policies).items()
            if (own := [*filter(math.isfinite, episodes.columns.get(column, ())[rows])])
        ]
        overall = f"reward {sum(recent) / len(recent):.5g} (best {self._best:.5g})"
        return ", ".join([f"reward of {', '.join(teams)}" if teams else overall, *limits])

    def _draw(self, share: float, line: str) -> None:
        if in_notebook():
            from IPython.display import display

            bar = f'<progress value="{share}"></progress> {html.escape(line)}'
            content = {"text/plain": line, "text/html": bar}
            if self._live is None:
                self._live = display(content, raw=True, display_id=True)
            else:
                self._live.update(content, raw=True)
            return
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        if self._live is None:
            outlet: Any = Outlet(sys.stderr)
            console = Console(file=outlet, highlight=False)
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()
        self._live.update(Group(Text(line), ProgressBar(1, share, width=60)), refresh=True)

    def close(self, history: History) -> None:
        """End the live display."""
        if self._live is not None and in_notebook():
            share = self._share_done(history)
            self._draw(share, self._line(history, time.monotonic(), share))
        elif self._live is not None:
            self._live.stop()
        self._live = None

    def _share_done(self, history: History) -> float:
        steps, episodes = history.totals
        by_time = history.seconds_here / (self._settings.max_seconds or math.inf)
        return min(max(history.step / steps, history.episode / episodes, by_time), 1)
