"""Counting every call of an env's `step`, in any process, and refusing those beyond a cap."""

import mmap
import struct
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorEnv

from surefoot.core.errors import InputError
from surefoot.envs.kinds import has_simulator
from surefoot.envs.multi_agent.game import game_in

_COUNT = struct.Struct("<Q")
_SECONDS_BETWEEN_TRIES = 1e-4
_current: ContextVar["CallMeter | None"] = ContextVar("meter", default=None)


class OutOfCallsError(InputError):
    """A step was refused, since it would have passed the meter's limit."""


class CallMeter:
    """A count of calls. It lies in a file, so that processes share it and it outlives a kill.

    A call is counted before it is made. A copy that is sent to another process keeps the `limit`.
    """

    def __init__(self, limit: int, count_file: Path, lock_file: Path) -> None:
        from filelock import lock_descriptor, unlock_descriptor

        self.limit, self._files = limit, (count_file, lock_file)
        self._take, self._release = lock_descriptor, unlock_descriptor
        self._lock = lock_file.open("ab")
        with count_file.open("a+b") as file:
            file.truncate(_COUNT.size)
            self._count = mmap.mmap(file.fileno(), _COUNT.size)
        self._steps: weakref.WeakSet[_CountedStep] = weakref.WeakSet()

    @property
    def used(self) -> int:
        """The calls so far, in all processes."""
        return _COUNT.unpack_from(self._count)[0]

    @property
    def left(self) -> int:
        """How many more the present limit allows."""
        return max(self.limit - self.used, 0)

    def spend(self, calls: int) -> None:
        """Count calls that are about to be made, or refuse them."""
        self._take(self._lock.fileno(), poll_interval=_SECONDS_BETWEEN_TRIES)
        try:
            if (total := self.used + calls) > self.limit:
                raise OutOfCallsError("max_calls is too small for this env. Raise it (--calls).")
            _COUNT.pack_into(self._count, 0, total)
        finally:
            self._release(self._lock.fileno())

    @contextmanager
    def at_most(self, calls: float) -> Iterator[None]:
        """Lower the limit, so that the work inside has no more than so many."""
        limit, self.limit = self.limit, min(self.limit, self.used + int(calls))
        try:
            yield
        finally:
            self.limit = limit

    def count(self, env: gym.Env | VectorEnv) -> None:
        """From here on, count this env's calls: at its outermost layer or its core, if more."""
        core: Any = env.unwrapped
        if isinstance(core, SyncVectorEnv):
            for each in core.envs:
                self.count(each)
            return
        outermost, core = (game.raw, game.core) if (game := game_in(env)) else (env, core)
        if isinstance(vars(core).get("step"), _CountedStep):
            return
        layers = [core] if has_simulator(core) else []
        if outermost is not core:
            layers.append(outermost)
        counts, size = [0] * len(layers), env.num_envs if isinstance(env, VectorEnv) else 1
        for number, layer in enumerate(layers):
            self._steps.add(_CountedStep(self, layer, size, counts, number))

    def close(self) -> None:
        """Give the envs that still exist their own `step` back."""
        for step in list(self._steps):
            step.remove()
        self._count.close()
        self._lock.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return CallMeter, (self.limit, *self._files)


class _CountedStep:
    """A counter in place of one layer's `step`. A wrapper would miss a `reset` that steps."""

    def __init__(
        self, meter: CallMeter, layer: Any, size: int, counts: list[int], number: int
    ) -> None:
        """A call steps `size` envs. `counts` has this layer's at `number`, beside the other's."""
        self._meter, self._size, self._counts, self._number = meter, size, counts, number
        self._layer = weakref.ref(layer)  # Some envs free what they hold in `__del__`.
        self._own = vars(layer).get("step")
        vars(layer)["step"] = self

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        layer: Any = self._layer()
        return self._own or type(layer).step.__get__(layer)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self._counts[self._number] == max(self._counts):
            self._meter.spend(self._size)
        self._counts[self._number] += 1
        return self.__wrapped__(*arguments, **keywords)

    def remove(self) -> None:
        if (layer := self._layer()) is None:
            return
        del vars(layer)["step"]
        if self._own:
            vars(layer)["step"] = self._own

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the env that the user's code makes must step itself, and not the original."""
        return getattr, (self._layer(), "step")


def current_meter() -> CallMeter | None:
    """The meter that counts every env made here and now, if there is a cap."""
    return _current.get()


@contextmanager
def using(meter: CallMeter | None) -> Iterator[None]:
    """Make it the `current_meter`."""
    token = _current.set(meter)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def counting(cap: int, file: Path | None = None) -> Iterator[CallMeter]:
    """Count the calls of every env that is made inside, on top of any that `file` holds."""
    with ExitStack() as stack:
        # The lock is a local file, since a run's folder may be on a system that has no locks.
        private = Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        meter = CallMeter(cap, file or private / "count", private / "lock")
        with closing(meter), using(meter):
            yield meter


@contextmanager
def probing(share: float) -> Iterator[None]:
    """A context for trying an env out. Under a cap, it ends at this share of the calls left."""
    with ExitStack() as stack:
        if meter := current_meter():
            stack.enter_context(suppress(OutOfCallsError))
            stack.enter_context(meter.at_most(share * meter.left))
        yield
