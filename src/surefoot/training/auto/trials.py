"""A recipe's short run and its score, here or in a process of its own."""

import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from surefoot.core.config.settings import CountOrZero, NonNegative, Positive, Settings
from surefoot.core.seeds import derive_seed
from surefoot.policy.evaluation.api import evaluate
from surefoot.policy.evaluation.results import Evaluation, each_episode, identities, standings_of
from surefoot.policy.policy import inside
from surefoot.rollout.workers.shipping import pack, unpack
from surefoot.training.auto.recipes import Recipe
from surefoot.training.launch import Launch
from surefoot.training.result import Run
from surefoot.training.session.periodic_evaluation import ONLY_THE_FINAL_POLICY
from surefoot.training.side_by_side import Failure, in_processes
from surefoot.training.start import start_run

logger = logging.getLogger("surefoot")
_UNSEEN = {"eval.every": 0, "eval.video": False, "log.video_every": 0, "log.to": []}
_STEPS_TO_COMPILE = 16
_SECONDS_TO_QUIT = 1


class Outcome(Settings):
    """How a recipe did. If it dropped out, `reason` says why."""

    reason: str | None = None
    scores: tuple[float | None, ...] = ()  # Of each episode.
    identities: tuple[int | None, ...] = ()  # Equal for episodes that repeat one another.
    excess: NonNegative = 0.0  # Over the limits.
    steps: CountOrZero = 0
    seconds: Positive = 1.0
    episode_steps: Positive = 1.0
    episode_seconds: Positive = 1.0


@dataclass(frozen=True)
class Trials:
    """What all the trials of a race share."""

    sources: Sequence[dict[str, Any]]  # The user's.
    env: Any
    eval_env: Any
    preset: bool
    length: dict[str, Any]
    episodes: int
    seconds_to_score: float  # Fewer episodes are played if they would take longer.

    def answer(self, recipe: Recipe) -> Outcome | Failure:
        """Train and score one recipe."""
        try:
            with _without_warnings():
                return self._run(recipe)
        except Exception as error:
            return Failure.of(error)

    def _train(self, recipe: Recipe, length: dict[str, Any]) -> Run:
        sources = [recipe.settings, *self.sources, _UNSEEN | ONLY_THE_FINAL_POLICY | length]
        launch = Launch(env=self.env, progress=False)
        run = start_run(recipe.algorithm, sources, launch, preset=self.preset)
        if run.stopped_by == "signal":  # In a notebook, that does not raise.
            raise KeyboardInterrupt
        return run

    def _run(self, recipe: Recipe) -> Outcome:
        if self.length["max_seconds"]:  # So that none loses part of its time to the compiler.
            self._train(recipe, {"steps": _STEPS_TO_COMPILE, "max_seconds": None})
        run = self._train(recipe, self.length)
        settings = inside(run.policy).settings
        play = partial(
            evaluate,
            run.policy,
            self.eval_env,
            seed=derive_seed(settings.seed, "race") // 2,
            max_episode_steps=settings.eval.max_episode_steps,
            env_kwargs=settings.eval.env_kwargs,
        )
        play(steps=1)
        result, seconds = _timed(play, 1)  # A trained policy's episodes may be far longer.
        episodes = int(min(self.episodes, self.seconds_to_score / seconds))
        if episodes > 1:
            result, seconds = _timed(play, episodes)
        return Outcome(
            scores=tuple(each_episode(result, settings.eval.metric).tolist()),
            identities=tuple(identities(result)),
            excess=sum(own.excess for own in standings_of(result)),
            steps=run.steps,
            seconds=run.seconds,
            episode_steps=fmean(result.lengths),
            episode_seconds=seconds / len(result.lengths),
        )

    def run_all(
        self, recipes: Sequence[Recipe], at_once: int, is_over: Callable[[], bool]
    ) -> Generator[tuple[Recipe, Outcome | Failure], None, None]:
        """Each as it ends, for as long as there is time."""
        if at_once > 1 and len(recipes) > 1:
            server = partial(unpack, pack(self))
            yield from in_processes(
                deque(recipes), server, at_once, lambda _: not is_over(), _SECONDS_TO_QUIT
            )
        else:
            yield from ((recipe, self.answer(recipe)) for recipe in recipes if not is_over())


def _timed(play: Callable[[int], Evaluation], episodes: int) -> tuple[Evaluation, float]:
    began = time.monotonic()
    return play(episodes), max(time.monotonic() - began, 1e-6)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """The winner's run will give them, once."""
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
