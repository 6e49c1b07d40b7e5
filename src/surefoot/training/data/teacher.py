"""Distillation: a trained policy as `data`, which also labels the states that its student visits.

That is DAgger (Ross et al., 2011). A clone of the teacher's own play alone never learns how to
recover from its slips, since the teacher makes none.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import gymnasium as gym

from surefoot.core.config.logs_in_memory import find_log, is_label
from surefoot.core.errors import InputError
from surefoot.core.seeds import derive_seed
from surefoot.envs.compatibility.reading import Transition
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.kinds import layers
from surefoot.envs.pools.global_generators import borrowing_global_generators
from surefoot.envs.pools.opening import open_pool
from surefoot.envs.pools.pool import Pool
from surefoot.envs.source import EnvSource
from surefoot.envs.wrappers.chain import wrapper_chain
from surefoot.envs.wrappers.proposing import changes_actions
from surefoot.learning.bound_algorithm import BoundAlgorithm
from surefoot.learning.datasets.transitions import Transitions
from surefoot.policy.files import teacher_file
from surefoot.policy.policy import Policy, inside, load
from surefoot.policy.trained import Trained
from surefoot.policy.wrapped import acting_wrappers, may_change_acting
from surefoot.rollout.dataset import DatasetLoop
from surefoot.rollout.history import History
from surefoot.rollout.loop import StopAt
from surefoot.settings.combinations import is_distilled
from surefoot.settings.schema import RunSettings
from surefoot.settings.trust import check_trust
from surefoot.training.data.gathering import record

_FIRST_ROUND = 100  # Round n comes after n² times so many gradient steps, as the student settles.
_ROUND = range(2000, 20_000)  # Its fewest env steps, and its most. It ends with an episode.
_SAME_WRAPPERS = "The policy in data {}. Give this run the same env.wrappers as that policy's."


class Teacher:
    """The policy that `data` names, beside a run's envs. It is loaded when it is first needed."""

    def __init__(
        self,
        settings: RunSettings,
        bound: BoundAlgorithm,
        source: EnvSource,
        pool: Pool | None,
        trust: bool,
    ) -> None:
        self._settings, self._bound, self._source, self._pool = settings, bound, source, pool
        self._trust = trust
        self._policy: Policy | None = None

    def keep_in(self, folder: Path) -> None:
        """Save a copy in a run's folder, or load that on resuming: the original may be gone."""
        if self._policy is None:
            self._policy = load(folder / "teacher.safetensors", trust=self._trust)
        else:
            self._policy.save(folder / "teacher.safetensors")

    def play(self, step: int = 0, student: Policy | None = None) -> Transitions:
        """Its actions, in the states that it visits or else in those that the `student` does."""
        settings = self._settings
        self._policy = self._policy or _found(str(settings.data.source), self._trust)
        trained, seed = inside(self._policy), derive_seed(settings.seed, "data", step) // 2
        with borrowing_global_generators(seed), self._envs(trained) as (pool, view):
            seen: Any = view.wrapped if view else pool
            try:
                teacher = Policy(trained.without_wrappers().for_env(seen))
            except InputError as error:
                raise InputError(f"The policy in data cannot play this env. {error}") from None
            lesson = _Lesson(teacher, view, student)
            steps = _ROUND if is_distilled(settings) else None
            return record(
                Rule(lesson), pool, self._bound.spaces, settings, seed, steps, lesson.label
            )

    @contextmanager
    def _envs(self, trained: Trained) -> Iterator[tuple[Pool, "_View | None"]]:
        """The run's envs; or where the wrappers differ, an env that shows each policy its own."""
        ours, theirs = list(self._settings.env.wrappers), list(trained.settings.env.wrappers)
        if trained.settings.improve and acting_wrappers(trained):
            raise InputError("A policy that improves a rule behind env.wrappers cannot be data.")
        shared = []
        while ours and theirs and ours[0] == theirs[0]:
            shared.append(ours.pop(0))
            del theirs[0]
        theirs = [own for own in theirs if may_change_acting(own, trained.trust)]
        if not (theirs or any(may_change_acting(own, True) for own in ours)):
            own = nullcontext(self._pool) if self._pool else closing(open_pool(self._source, 1, {}))
            with own as pool:
                yield pool, None
            return
        check_trust({"env": {"wrappers": theirs}}, ["env.wrappers"], (), trained.trust)
        views: list[_View] = []

        def wrap(env: gym.Env) -> gym.Env:
            views.append(view := _View(env, theirs))
            outer = wrapper_chain(ours)(view)
            beneath = list(layers(env))
            for layer in (*layers(outer), *layers(view.wrapped)):
                if changes_actions(layer) and layer not in beneath:
                    raise InputError(_SAME_WRAPPERS.format("has its actions changed otherwise"))
            return outer

        source = EnvSource(self._settings.changed(env={"wrappers": shared}).env, self._source.given)
        with closing(source), closing(open_pool(source, 1, {}, wrap)) as pool:
            if not views:
                raise InputError(_SAME_WRAPPERS.format("has wrappers, and this is a vector env"))
            yield pool, views[0]


def _found(name: str, trust: bool) -> Policy:
    if is_label(name):
        return cast(Policy, find_log(name))
    return load(teacher_file(name), trust=trust)


class _Echo(gym.Wrapper):
    """Repeats what its env has just given, and steps nothing."""

    result: Any

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.result

    def step(self, action: Any) -> Transition:
        return self.result


class _View(gym.Wrapper):
    """Changes nothing, and keeps the `observation` that other wrappers would have given."""

    def __init__(self, env: gym.Env, wrappers: Sequence[dict[str, Any]]) -> None:
        super().__init__(env)
        self._echo = _Echo(env)
        self.wrapped = wrapper_chain(wrappers)(self._echo)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._echo.result = super().reset(seed=seed, options=options)
        self.observation, _ = self.wrapped.reset(seed=seed, options=options)
        return self._echo.result

    def step(self, action: Any) -> Transition:
        self._echo.result = super().step(action)
        self.observation, *_ = self.wrapped.step(action)
        return self._echo.result


@dataclass
class _Lesson:
    """A rule that asks the teacher at every step, and lets any student act."""

    teacher: Policy
    view: _View | None
    student: Policy | None

    def reset(self) -> None:
        for policy in filter(None, (self.teacher, self.student)):
            policy.reset()

    def __call__(self, observation: Any, info: dict[str, Any]) -> Any:
        self._label = self.teacher.act(
            self.view.observation if self.view else observation, info=info
        )
        return self.student.act(observation, info=info) if self.student else self._label

    def label(self) -> Any:
        """What the teacher has just chosen."""
        return self._label


class DaggerLoop(DatasetLoop):
    """A `DatasetLoop` that adds a round of labelled play at fixed steps.

    A round follows from the seed, the step and the weights, so it leaves nothing more to save.
    """

    least_capacity = 2**17

    def __init__(
        self, bound: BoundAlgorithm, settings: RunSettings, history: History, teacher: Teacher
    ) -> None:
        super().__init__(bound, settings.seed, history)
        self._settings, self._teacher = settings, teacher

    def keep_output_in(self, folder: Path) -> None:
        self._teacher.keep_in(folder)

    def advance(self, limit: StopAt) -> None:
        step = self._history.step
        number = math.isqrt(step // _FIRST_ROUND)
        # New data moves the normaliser, so the student needs steps after it to follow.
        has_time = _FIRST_ROUND * (number + 0.5) ** 2 <= self._history.totals[0]
        if step and step == _FIRST_ROUND * number**2 and has_time:
            student = Trained(self._settings, self._bound, self.weights(), step).without_wrappers()
            data = self._teacher.play(step, Policy(student))
            self._history.has_masks |= not data.rows.mask.all()
            self.is_sound = False
            self.device_state.remember(data)
        end = min(limit.settled_step, _FIRST_ROUND * (number + 1) ** 2)
        super().advance(replace(limit, settled_step=end))
