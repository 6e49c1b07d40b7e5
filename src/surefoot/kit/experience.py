"""An algorithm's declaration of the experience that it learns from."""

from dataclasses import dataclass
from typing import Any, ClassVar

from surefoot.core.config.schedules import Schedule

_NEVER = 2**31 - 1


@dataclass(frozen=True)
class Rollouts:
    """Fresh segments of `n_steps` steps from every env, each used for one update."""

    n_steps: int
    # Whether the update corrects for an older policy, so that workers need not wait for it.
    tolerates_lag: bool = False


@dataclass(frozen=True)
class Episodes:
    """Rounds of one whole episode from every env, each round used for one update."""


@dataclass(frozen=True)
class Priorities:
    """Prioritized replay (Schaul et al., 2016)."""

    exponent: float
    importance_exponent: float | Schedule


@dataclass(frozen=True, kw_only=True)
class Replay:
    """Minibatches drawn from the last `buffer_size` transitions."""

    buffer_size: int
    batch_size: int
    learning_starts: int = 0
    train_freq: int = 1
    gradient_steps: int = 1
    n_steps: int = 1
    target_update_interval: int | None = None  # Steps between calls of `sync_targets`.
    priorities: Priorities | None = None
    is_folded: bool = True  # If not, a column is `n_steps` plain steps, not one that sums them.

    # These take Python and JAX integers alike. Steps count from 1.

    def updates_at(self, step: Any) -> Any:
        """How many gradient steps fall due at `step`."""
        return self.gradient_steps * (step >= self.learning_starts) * (step % self.train_freq == 0)

    def syncs_at(self, step: Any) -> Any:
        """Whether the targets are copied after the updates of `step`."""
        return self.target_update_interval is not None and step % self.target_update_interval == 0

    def next_due(self, step: Any) -> Any:
        """The first step after `step` at which anything falls due."""
        update = _next_multiple(_larger(step, self.learning_starts - 1), self.train_freq)
        interval = self.target_update_interval
        sync = _NEVER if interval is None else _next_multiple(step, interval)
        return -_larger(-update, -sync)


@dataclass(frozen=True, kw_only=True)
class Dataset(Replay):
    """Minibatches drawn from the setting `data`, one at each step. No env is stepped."""

    SHORTFALL: ClassVar[str] = "shortfall"
    """An extra of this name from `act` comes back as how much less each row's episode earned."""

    buffer_size: int = 1  # The data decides it.
    held_out: float = 0.0  # The share of episodes that is kept back, to measure errors on.
    needs_rewards: bool = True


Experience = Rollouts | Episodes | Replay


def _next_multiple(step: Any, interval: int) -> Any:
    return (step // interval + 1) * interval


def _larger(a: Any, b: Any) -> Any:
    return a * (a >= b) + b * (a < b)
