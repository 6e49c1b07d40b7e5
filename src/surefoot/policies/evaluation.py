"""Scoring a policy on real envs."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.config.seeds import derive_seed
from surefoot.config.settings import Count, Seed, Settings
from surefoot.envs.edge.time_limits import CUT_SHORT, LastResort, has_time_limit
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.faults import locating_faults
from surefoot.envs.pools.global_generators import borrowing_global_generators
from surefoot.envs.pools.notices import notices
from surefoot.envs.pools.opening import open_pool
from surefoot.envs.rendering import check_video_file
from surefoot.envs.source import EnvSource
from surefoot.envs.tally import Finished
from surefoot.errors import InputError
from surefoot.kit import Spaces
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.loops.progress import in_notebook
from surefoot.policies.performer import Performer
from surefoot.policies.policy import Policy, Trained, inside
from surefoot.policies.watching import Watch
from surefoot.runs.folder import PathLike
from surefoot.settings.schema import DEFAULT_EVAL_CAP

logger = logging.getLogger("surefoot")
_CUT = (
    "Evaluation cut %d of %d episodes short at %s steps, since the env has no time limit, so their "
    "scores are partial. To play longer, set eval.max_episode_steps, or evaluate's "
    "max_episode_steps."
)


@dataclass(frozen=True)
class Evaluation:
    """Each episode's reward, as the env paid it, and its length."""

    returns: list[float]
    lengths: list[int]
    info: dict[str, float]
    """The mean over episodes of each of the env's own measures.

    `cut_short` is there if any episode was cut for want of a time limit, and gives their share.
    """

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(np.mean(self.returns))

    @property
    def median(self) -> float:
        """The median return."""
        return float(np.median(self.returns))

    @property
    def std(self) -> float:
        """The returns' standard deviation."""
        return float(np.std(self.returns))

    def __repr__(self) -> str:
        cut = f", {_cut_episodes(self)} cut short" if CUT_SHORT in self.info else ""
        score = f"{self.mean:.6g} ± {self.std:.4g}"
        return f"<Evaluation: {score} over {len(self.returns)} episodes{cut}>"


def _cut_episodes(result: Evaluation) -> int:
    return round(result.info[CUT_SHORT] * len(result.returns))


def metrics(result: Evaluation) -> dict[str, float]:
    """All that a policy can be judged by, under the names that `eval.metric` takes."""
    return result.info | {"reward": result.mean, "length": float(np.mean(result.lengths))}


class Evaluator:
    """Envs that are kept for one evaluation after another."""

    def __init__(
        self,
        bound: BoundAlgorithm,
        source: EnvSource,
        n_envs: int,
        reductions: Mapping[str, str],
        watch: Watch,
    ) -> None:
        self._bound, self.watch, self._has_told_of_cuts = bound, watch, False
        with borrowing_global_generators(0):
            self.pool = pool = open_pool(
                source,
                n_envs,
                reductions,
                lambda index, env: watch.attach(index, _with_time_limit(env)),
            )
        try:
            watch.check_attached()
            found = Spaces(pool.observation_space, pool.action_space, bound.spaces.channels)
            bound.spaces.check_serves(found, "the env to evaluate on")
        except InputError:
            self.close()
            raise

    def run(
        self,
        weights: Weights,
        seed: int,
        episodes: int,
        steps: int | None,
        greedy: bool = True,
        between_steps: Callable[[], None] = lambda: None,
    ) -> Evaluation:
        """Play `episodes`, or for `steps`. Episode k is seeded with `seed + k`.

        Each env plays a fixed share of the episodes, so that short ones are not favoured.
        """
        pool, size = self.pool, self.pool.size
        performer = Performer(self._bound, weights, size)
        playing, played, taken = list(range(size)), dict[int, Finished](), 0
        if isinstance(pool, EnvList):
            pool.next_seed = lambda env: seed + playing[env] + size
        performer.draws[:, 0] = [derive_seed(seed + number, "sample") for number in playing]
        active = [steps is not None or number < episodes for number in playing]
        with (
            borrowing_global_generators(derive_seed(seed, "global")),
            locating_faults(pool, lambda: taken + 1, role="evaluation env"),
        ):
            pool.start(performer, [seed + number for number in playing])
            while any(active) and (steps is None or taken < steps):
                between_steps()
                n_steps, finished = pool.step(performer.act(greedy), performer, active)
                taken += n_steps
                for episode in finished:
                    env = episode.env
                    played[playing[env]] = episode
                    playing[env] += size
                    active[env] = steps is not None or playing[env] < episodes
                    performer.draws[env] = derive_seed(seed + playing[env], "sample"), 0
        result = _summarise([played[number] for number in sorted(played)] or pool.unfinished())
        if CUT_SHORT in result.info and not self._has_told_of_cuts:
            self._has_told_of_cuts = True
            logger.warning(
                _CUT, _cut_episodes(result), len(result.returns), f"{DEFAULT_EVAL_CAP:,}"
            )
        return result

    def close(self) -> None:
        """Close the envs."""
        self.watch.finish()
        with borrowing_global_generators(0):
            self.pool.close()


class _Request(Settings):
    episodes: Count
    steps: Count | None
    seed: Seed
    n_envs: Count
    max_episode_steps: Count | None


def evaluate(
    policy: Policy,
    env: Any = None,
    episodes: int = 10,
    *,
    steps: int | None = None,
    seed: int = 0,
    n_envs: int = 1,
    max_episode_steps: int | None = None,
    greedy: bool = True,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    info: Mapping[str, str] | None = None,
    video: PathLike | bool | None = None,
    render: bool = False,
) -> Evaluation:
    """Score a policy on `env`, by default its own, behind the wrappers that it was trained with.

    Episode k is seeded with `seed + k`, whatever `n_envs` is. With `steps`, it plays for that long
    and counts the episodes that ended. An env without a time limit is cut at 10,000 steps,
    with a warning.
    `wrappers` replaces the stored list, and `info` the stored `log.info`.
    `video` is an .mp4 or .gif file to record into; a notebook shows it, and takes True for no file.
    `render` shows the episodes in a window.
    """
    if not isinstance(policy, Policy):
        raise InputError(f"evaluate takes a Policy, not {policy!r:.80}. Get one from sf.load.")
    trained = inside(policy)
    sizes = {"episodes": episodes, "steps": steps, "seed": seed, "n_envs": n_envs}
    request = _Request.parse(sizes | {"max_episode_steps": max_episode_steps})
    changes: dict[str, Any] = {} if wrappers is None else {"wrappers": wrappers}
    if request.max_episode_steps is not None:
        changes["max_episode_steps"] = request.max_episode_steps
    if isinstance(env, gym.Env) and _is_wrapped_already(env, trained):
        changes["wrappers"] = ()
    source = trained.env_source(env, dict(env_kwargs or {}), **changes)
    reductions = trained.settings.log.info if info is None else info
    size = request.n_envs if request.steps else min(request.n_envs, request.episodes)
    watch = Watch(video=bool(video), window=render)
    with ExitStack() as stack:
        stack.callback(source.close)
        file = _video_file(video, stack)
        evaluator = Evaluator(trained.bound, source, 1 if watch else size, reductions, watch)
        with closing(evaluator):
            for notice in notices(evaluator.pool):
                logger.warning("%s", notice)
            watch.record(lambda: file)
            result = evaluator.run(
                trained.weights, request.seed, request.episodes, request.steps, greedy
            )
        if file and in_notebook():
            from IPython.display import Image, Video, display

            display((Image if file.suffix == ".gif" else Video)(filename=str(file), embed=True))
    return result


def _video_file(video: PathLike | bool | None, stack: ExitStack) -> Path | None:
    if not video:
        return None
    if video is not True:
        check_video_file(file := Path(video).expanduser())
        return file
    if not in_notebook():
        raise InputError("video=True shows a video in a notebook. Here, give a file's name.")
    return Path(stack.enter_context(TemporaryDirectory())) / "evaluation.mp4"


def _is_wrapped_already(env: gym.Env, trained: Trained) -> bool:
    """Whether `env` came from `policy.make_env`, and must not be wrapped twice."""
    return getattr(env, "surefoot_wrappers", None) == trained.settings.env.wrappers


def _with_time_limit(env: gym.Env) -> gym.Env:
    return env if has_time_limit(env) else LastResort(env, DEFAULT_EVAL_CAP)


def _summarise(episodes: list[Finished]) -> Evaluation:
    keys = dict.fromkeys(key for episode in episodes for key in episode.info)
    info = {key: float(np.mean([e.info[key] for e in episodes if key in e.info])) for key in keys}
    if CUT_SHORT in info:
        info[CUT_SHORT] = float(np.mean([CUT_SHORT in episode.info for episode in episodes]))
    return Evaluation([e.reward for e in episodes], [e.length for e in episodes], info)
