"""The one way from a policy and its settings to evaluation envs and a judged result."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from surefoot.envs.arguments import check_given, unshared
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.multi_agent.policy_mapping import MappingFactory
from surefoot.envs.source import EnvSource
from surefoot.envs.spaces.actions.proposals import PROPOSAL_KEY
from surefoot.learning.bound_algorithm import Weights
from surefoot.learning.teams import BoundTeams
from surefoot.policy.evaluation.evaluator import Evaluator
from surefoot.policy.evaluation.results import Criteria, Evaluation, judged, opponents_side
from surefoot.policy.evaluation.trace import Trace
from surefoot.policy.trained import Trained
from surefoot.policy.watching import Watch
from surefoot.settings.schema import EvalSettings


@dataclass(frozen=True)
class EpisodePlan:
    """Which episodes to play, and how. Episode k is seeded with `seed + k`."""

    seed: int
    episodes: int
    steps: int | None = None  # To play for this long instead.
    greedy: bool = True
    between_steps: Callable[[], None] = lambda: None  # It may raise, to break off.


class Scorer:
    """Open evaluation envs, on which policies and rules are scored by the same criteria.

    In a contest, `make_mapping` has made any `baseline` the opponent.
    """

    def __init__(
        self,
        bounds: BoundTeams | None,
        source: EnvSource,
        criteria: Criteria,
        make_mapping: MappingFactory,
        baseline: Trained | Rule | None = None,
        n_envs: int = 1,
        watch: Watch | None = None,
    ) -> None:
        self._has_policy, self._criteria, self._baseline = bool(bounds), criteria, baseline
        self.watch, self._improved = watch or Watch(), source.rule
        self._evaluator = Evaluator(bounds, source, n_envs, criteria.info, self.watch, make_mapping)
        self.pool, self.has_opponents = self._evaluator.pool, self._evaluator.has_opponents

    def score(
        self, player: Weights | Rule, plan: EpisodePlan, seen: Collection[str] = ()
    ) -> Evaluation:
        """Play and judge. `seen` are the keys of `info` that the env is known to give."""
        return judged(self.play(player, plan), self._criteria, seen)

    def score_with_baseline(
        self,
        player: Weights | Rule,
        plan: EpisodePlan,
        seen: Collection[str] = (),
        traces: tuple[Trace | None, Trace | None] = (None, None),
    ) -> Evaluation:
        """The same, beside any baseline that is the opponent or a rule, with a trace for each."""
        ours, theirs = self.play(player, plan, traces[0], bool(self._baseline)), None
        if self._baseline and self.has_opponents:
            theirs = opponents_side(ours)
        elif isinstance(self._baseline, Rule):
            theirs = self.play_rule(self._baseline, plan, traces[1])
        return judged(ours, self._criteria, seen, theirs)

    def play_rule(self, rule: Rule, plan: EpisodePlan, trace: Trace | None = None) -> Evaluation:
        """The episodes of a rule, which knows nothing of a policy's wrappers."""
        if self._improved and rule.function is self._improved.function:  # It runs there already.
            rule = replace(rule, function=lambda _, info: info[PROPOSAL_KEY])
        play = self._evaluator.run_baseline if self._has_policy else self._evaluator.run
        return play(rule, plan.seed, plan.episodes, trace=trace, between_steps=plan.between_steps)

    def play(
        self,
        player: Weights | Rule,
        plan: EpisodePlan,
        trace: Trace | None = None,
        alone: bool = False,
    ) -> Evaluation:
        """A player's episodes, not yet judged. `alone`: on one env, as a rule plays."""
        try:
            return self._evaluator.run(
                player,
                plan.seed,
                plan.episodes,
                plan.steps,
                greedy=plan.greedy,
                alone=alone,
                trace=trace,
                between_steps=plan.between_steps,
            )
        finally:
            self.watch.finish()

    def close(self) -> None:
        """Close the envs."""
        self._evaluator.close()


def evaluation_source(settings: EvalSettings, training: EnvSource, eval_env: Any) -> EnvSource:
    """The source of a run's evaluation envs: `eval_env`, or else more of the `training` ones."""
    own = training.settings
    check_given(settings.env_kwargs, "The evaluation env's", "eval={'env_kwargs': ...}")
    changes: dict[str, Any] = {
        "kwargs": unshared(own.kwargs) if eval_env is None else {},
        "randomize": own.randomize if eval_env is None else None,
        "max_episode_steps": settings.max_episode_steps or own.max_episode_steps,
        "wrappers": tuple(map(unshared, own.wrappers)),
        "atari": own.atari.model_copy(update={"native": False}),
    }
    given = training.given if eval_env is None else eval_env
    if isinstance(eval_env, str):
        changes["id"], given = eval_env, None
    source = EnvSource(own.model_copy(update=changes).with_kwargs(settings.env_kwargs), given)
    source.rule = training.rule
    return source
