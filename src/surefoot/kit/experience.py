"""An algorithm's declaration of the experience that it learns from."""

from dataclasses import dataclass
from typing import ClassVar

from surefoot.core.config.schedules import Schedule
from surefoot.kit.maths.arrays import Integer

_NEVER = 2**31 - 1


@dataclass(frozen=True)
class Rollouts:
    """On-policy experience: fresh `[n_steps, envs]` batches, each used for one update."""

    n_steps: int
    """Steps from each env in one batch."""
    tolerates_lag: bool = False
    """Whether the update corrects for an older policy, so that workers need not wait for it."""
    group_size: int = 1
    """How many neighbouring envs share a seed, and so meet the same luck."""


@dataclass(frozen=True)
class Episodes:
    """On-policy experience: one whole episode from every env, padded, for each update."""


@dataclass(frozen=True)
class Priorities:
    """The settings of prioritized replay (Schaul et al., 2016)."""

    exponent: float
    """α: a transition is drawn in proportion to its error to this power."""
    importance_exponent: float | Schedule
    """β: how fully `batch.weight` corrects for that, from 0 to 1."""


@dataclass(frozen=True, kw_only=True)
class Replay:
    """Off-policy experience: minibatches drawn from the latest transitions.

    Without memory, a minibatch is `[1, batch_size]`. With memory, its columns are sequences.
    """

    buffer_size: int
    """Transitions kept."""
    batch_size: int
    """Transitions in one minibatch."""
    learning_starts: int = 0
    """The first step to learn at."""
    train_freq: int = 1
    """Env steps between rounds of updates, summed over envs."""
    gradient_steps: int = 1
    """Updates in each round."""
    n_steps: int = 1
    """Steps whose rewards are summed before a value is bootstrapped."""
    target_update_interval: int | None = None
    """Env steps between calls of `sync_targets`. None: it is never called."""
    priorities: Priorities | None = None
    """None draws every transition alike."""
    is_folded: bool = True
    """Whether a column is one row that sums its `n_steps` steps, or else a row for each."""

    # These serve Python's and JAX's integers alike, so they compute where they would branch.

    def updates_at(self, step: Integer) -> Integer:
        """How many gradient steps fall due at `step`, which counts from 1."""
        is_due = (step >= self.learning_starts) & (step % self.train_freq == 0)
        return self.gradient_steps * is_due

    def syncs_at(self, step: Integer) -> Integer:
        """How many target copies, 0 or 1, fall due after the updates of `step`."""
        if self.target_update_interval is None:
            return 0
        return _select(step % self.target_update_interval == 0, 1, 0)

    def next_due(self, step: Integer) -> Integer:
        """The first step after `step` at which anything falls due."""
        before_learning = self.learning_starts - 1
        latest = _select(step >= before_learning, step, before_learning)
        update = _next_multiple(latest, self.train_freq)
        interval = self.target_update_interval
        sync = _NEVER if interval is None else _next_multiple(step, interval)
        return _select(update <= sync, update, sync)


@dataclass(frozen=True, kw_only=True)
class Dataset(Replay):
    """Offline experience: one minibatch at each step, drawn from the setting `data`."""

    SHORTFALL: ClassVar[str] = "shortfall"
    """An extra of this name from `act` comes back as how much less each row's episode earned.

    It is `[T, B]`, in standard deviations below the log's best episodes. Only episodes within 1 of
    those then set the scale of observations.
    """

    LOT: ClassVar[str] = "lot"
    """Likewise a number from 0 to 1, by which to split the data. Neighbouring rows share theirs."""

    ENDS_ON_TIME: ClassVar[str] = "ends_on_time"
    """Likewise 1 if the log's episodes terminate, but only ever at one length, and else 0."""

    buffer_size: int = 1
    """Not used: the data decides it."""
    held_out: float = 0.0
    """The share of episodes that is kept back, to measure errors on."""
    needs_rewards: bool = True
    """Whether data without rewards is refused."""


Experience = Rollouts | Episodes | Replay


def group_size_of(experience: Experience) -> int:
    """How many neighbouring envs share a seed."""
    return experience.group_size if isinstance(experience, Rollouts) else 1


def _next_multiple(step: Integer, interval: int) -> Integer:
    return (step // interval + 1) * interval


def _select(condition: Integer, if_true: Integer, if_false: Integer) -> Integer:
    """`jnp.where`, which on the host would cost a JAX call at every step."""
    return if_true * condition + if_false * (1 - condition)
