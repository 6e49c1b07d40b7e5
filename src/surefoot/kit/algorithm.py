"""What an algorithm is: its settings, the experience that it wants, and pure functions."""

from abc import abstractmethod
from dataclasses import replace
from types import FunctionType
from typing import Any, ClassVar, get_args

import equinox as eqx
from jax import Array
from pydantic import ValidationError

from surefoot.core.config.schedules import Clock, Rate, Schedule
from surefoot.core.config.settings import Count, CountOrZero, Fraction, Settings, explain, setting
from surefoot.core.errors import InputError
from surefoot.envs.spaces.arrays import Action, Memory, Seen
from surefoot.envs.spaces.pair import Spaces
from surefoot.kit.batch import Batch
from surefoot.kit.experience import Experience, Replay
from surefoot.kit.maths.arrays import OptionalArray, PyTree, Scalar, Statistics
from surefoot.kit.networks.model import Setup

ANCHOR = "anchor"
"""In a head start, the extra that holds the clone's reals for each row, and their pull."""


class State(eqx.Module):
    """All that an algorithm has learned. It is checkpointed, and every array keeps its shape."""

    policy: Any
    """The `Model` that `init` built. It is all that acting needs, and all that is exported."""
    optimiser: PyTree = None
    """The state of the optimiser, or of several."""
    target: PyTree = None
    """The target networks, if there are any."""
    extras: dict[str, PyTree] = eqx.field(default_factory=dict)
    """Anything else to keep from one update to the next, by name."""


class Decision(eqx.Module):
    """What `act` returns for one step of `[B]` envs."""

    action: Action
    """The `[B, ...]` actions to take."""
    memory: Memory
    """The `[B, ...]` memory for the next step."""
    extras: dict[str, Array] = eqx.field(default_factory=dict)
    """`[B, ...]` arrays to record. They come back as `[T, B, ...]` in `batch.extras`."""


class Update(eqx.Module):
    """What `update` returns."""

    state: State
    """The state after learning."""
    statistics: Statistics = eqx.field(default_factory=dict)
    """Scalars go to the logs. Vectors are shown entry by entry at debug level, NaNs left out."""
    errors: OptionalArray = None
    """`[T, B]` errors, from which prioritized replay sets its priorities."""


class Algorithm(Settings):
    """The base of every algorithm: settings and pure functions, with no env, buffer or loop.

    Wherever a method takes `policy`, that is the `Model` which `init` built.
    """

    presets: ClassVar[str | None] = None
    """The built-in algorithm whose presets apply."""
    defaults: ClassVar[dict[str, Any]] = {}
    """Its own defaults for other settings, such as `{"n_envs": 8}`."""
    has_network: ClassVar[bool] = True
    """Whether the `network` settings apply to it."""
    default_hidden: ClassVar[tuple[int, ...]] = (64, 64)
    """Its `network.hidden` on vector observations, where the user sets none."""
    default_activation: ClassVar[str] = "tanh"
    """Its `network.activation` on vector observations, where the user sets none."""
    whole_batches: ClassVar[bool] = False
    """Whether a loss compares rows, so that a batch of images must not be cut into slices."""
    running_totals: ClassVar[tuple[str, ...]] = ()
    """Statistics that are logged by their latest value rather than their mean."""
    variant_names: ClassVar[dict[str, str]] = {}
    """For settings that make another variant of it: the start-up lines' words for their value."""
    traced_settings: ClassVar[tuple[str, ...]] = ()
    """Numbers that only `update` reads, and never branches on. A subclass does not inherit them.

    They reach it as JAX scalars, so runs that differ only in them share one compiled program.
    """

    gamma: Fraction = setting(0.99, "The discount.")
    normalize_observations: bool = setting(
        True, "Standardise real observations by their running mean and variance."
    )
    scale_rewards: bool = setting(True, "Divide rewards by the running size of the return.")

    def __init__(self, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise InputError(explain(error, type(self), "algorithm")) from None

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        """A setting that is declared again with only a new default keeps its help.

        A method stays one, though a later release has given its name to a setting.
        """
        for name, own in list(cls.model_fields.items()):
            if isinstance(own.default, property | FunctionType):
                setattr(cls, name, cls.model_fields.pop(name).default)
        for base in cls.__mro__[1:]:
            for name, inherited in getattr(base, "model_fields", {}).items():
                if field := cls.model_fields.get(name):
                    field.description = field.description or inherited.description

    @abstractmethod
    def experience(self) -> Experience:
        """What it learns from: `Rollouts`, `Episodes`, `Replay` or `Dataset`."""

    @classmethod
    def refusal(cls, spaces: Spaces) -> str | None:
        """Why it cannot serve these spaces, and the remedy; None if it can."""
        return None

    @abstractmethod
    def init(self, setup: Setup, key: Array) -> State:
        """The state before any learning, with new networks for `setup.spaces`."""

    def act(self, policy: Any, memory: Memory, seen: Seen, key: Array, clock: Clock) -> Decision:
        """Explore for one step of `[B]` envs. By default: sample, and record `log_prob`."""
        outputs, memory = policy.step(seen, memory)
        action = outputs.distribution.sample(key)
        return Decision(action, memory, {"log_prob": outputs.distribution.log_prob(action)})

    @abstractmethod
    def update(self, state: State, batch: Batch, key: Array, clock: Clock) -> Update:
        """Learn from a `[T, B]` batch, whose observations and rewards are already normalised."""

    def sync_targets(self, state: State) -> State:
        """Copy the policy into the target network, if there is one."""
        if state.target is None:
            return state
        return replace(state, target=state.policy)

    def blank_memory(self, policy: Any) -> Memory:
        """What `act` carries for one env; it is zeroed at each episode's start."""
        return policy.blank_memory()

    def rates(self) -> dict[str, float | Schedule]:
        """The settings in use that may follow a schedule. They are logged beside the statistics."""

        def takes_schedule(annotation: object) -> bool:
            return annotation is Schedule or any(map(takes_schedule, get_args(annotation)))

        fields = type(self).model_fields
        return {
            name: value
            for name, value in self
            if value is not None and takes_schedule(fields[name].annotation)
        }


class OffPolicyAlgorithm(Algorithm):
    """The base of algorithms with a replay buffer: its settings, and an `experience` from them."""

    defaults: ClassVar[dict[str, Any]] = {"log": {"every": 1000}}
    default_activation: ClassVar[str] = "relu"
    variant_names: ClassVar[dict[str, str]] = {"n_steps": "{}-step", "quantiles": "{} quantiles"}

    normalize_observations: bool = False
    scale_rewards: bool = False
    learning_rate: Rate = setting(1e-3, "The step size.")
    buffer_size: Count = setting(1_000_000, "Transitions kept for replay.")
    batch_size: Count = setting(256, "Transitions in one gradient step.")
    learning_starts: CountOrZero = setting(1000, "The first step to learn at.")
    random_play: bool | None = setting(
        None, "Act at random before `learning_starts`. Unset: unless a policy is loaded."
    )
    train_freq: Count = setting(1, "Learn once in this many env steps, summed over envs.")
    gradient_steps: Count = setting(1, "Gradient steps taken every `train_freq` env steps.")
    n_steps: Count = setting(1, "Rewards summed before a value is bootstrapped.")

    def experience(self) -> Replay:
        return Replay(
            buffer_size=self.buffer_size,
            batch_size=self.batch_size,
            learning_starts=self.learning_starts,
            train_freq=self.train_freq,
            gradient_steps=self.gradient_steps,
            n_steps=self.n_steps,
        )

    def cost_of_straying(self, batch: Batch, reals: Array) -> Scalar:
        """A `[T, B]` term of an actor's loss: what its `[T, B, C]` reals cost in a head start.

        It grows with their distance from the clone's, and is 0 in any other run.
        Rewards carry that cost too, but a critic learns it only for actions that have been tried.
        An actor that climbs the critic would first follow its guesses about the others.
        """
        if ANCHOR not in batch.extras:
            return 0.0
        usual, pull = batch.extras[ANCHOR]
        return pull * ((reals - usual) ** 2).mean(-1)
