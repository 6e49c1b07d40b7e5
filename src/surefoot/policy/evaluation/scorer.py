"""Playing a policy or a rule on seeded episodes, and judging the result."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from surefoot.core.errors import InputError
from surefoot.core.seeds import derive_seed
from surefoot.envs.arguments import check_given, unshared
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.compatibility.time_limits import CUT_SHORT
from surefoot.envs.episode_statistics import Finished
from surefoot.envs.kinds import NO_SIMULATOR, has_simulator
from surefoot.envs.multi_agent.opponents import RandomOpponents
from surefoot.envs.multi_agent.policy_mapping import MappingFactory
from surefoot.envs.names import names_in
from surefoot.envs.pools.env_list import EnvList
from surefoot.envs.pools.global_generators import (
    borrowing_global_generators,
    seed_global_generators,
)
from surefoot.envs.pools.opening import open_pool
from surefoot.envs.source import EnvSource
from surefoot.envs.spaces.actions.proposals import PROPOSAL_KEY
from surefoot.envs.spaces.pair import Spaces
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.resizing.spaces import SpaceResizer
from surefoot.learning.resizing.weights import resized
from surefoot.learning.teams import BoundTeams, team_weights
from surefoot.policy.evaluation import results
from surefoot.policy.evaluation.repeats import RepeatFinder
from surefoot.policy.evaluation.results import Criteria, Evaluation, judged
from surefoot.policy.evaluation.trace import Trace, tracer_for
from surefoot.policy.programs import programs_of
from surefoot.policy.proposals import WithProposals
from surefoot.policy.resizing import GrowingPlayer
from surefoot.policy.rules import beneath_wrappers, rule_player
from surefoot.policy.teams import TeamPlayer
from surefoot.policy.trained import Trained
from surefoot.policy.watching import Watch
from surefoot.rollout.episode_loop import EpisodeLoop, Observer, SeededPlayer
from surefoot.settings.schema import DEFAULT_EVAL_CAP, EvalSettings

logger = logging.getLogger("surefoot")
_CUT = (
    "Evaluation cut %d of %d episodes short at %s steps, since the env has no time limit, so their "
    "scores are partial. To play longer, set eval.max_episode_steps, or evaluate's "
    "max_episode_steps."
)


@dataclass(frozen=True)
class EpisodePlan:
    """Which episodes to play, and how. Episode k is seeded with `seed + k`."""

    seed: int
    episodes: int
    steps: int | None = None  # To play for this long instead.
    greedy: bool = True
    between_steps: Callable[[], None] = lambda: None  # It may raise, to break off.
    observers: Sequence[Observer] = ()
    trace: Trace | None = None


class Scorer:
    """Open evaluation envs, on which policies and rules are scored by the same criteria.

    With no `bounds`, only rules play. In a contest, `make_mapping` makes `baseline` the opponent.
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
        self._bounds = bounds or {}
        self._source, self._criteria, self._baseline = source, criteria, baseline
        self._has_told_of_cuts = False
        self.watch = watch or Watch()
        attach = self.watch.attach if self.watch else None
        with borrowing_global_generators(0):
            self.pool = open_pool(
                source, n_envs, criteria.info, attach, make_mapping, last_resort=DEFAULT_EVAL_CAP
            )
        try:
            self.watch.check_attached()
            if not has_simulator(self.pool.first):
                raise InputError(NO_SIMULATOR)
            self._spaces = {team: self._fit(team, own) for team, own in self._bounds.items()}
        except InputError:
            self.close()
            raise

    def _fit(self, team: str, bound: BoundAlgorithm) -> Spaces:
        """A team's spaces, with the numbers of rows that these envs have."""
        if (found := self.pool.team_spaces).keys() != self._bounds.keys():
            ours, its = (", ".join(each) or "none" for each in (self._bounds, found))
            raise InputError(
                f"The policy's teams ({ours}) are not those of the env to evaluate on ({its}). "
                "Say which agents it plays, with agents.learn or agents.policies."
            )
        resizer = SpaceResizer(bound.spaces, bound.setup.network)
        return resizer.for_env(*found[team], "the env to evaluate on")

    @property
    def has_opponents(self) -> bool:
        """Whether its envs are contests, in which a baseline plays the other side."""
        mapping = self.pool.mapping
        return bool(mapping and mapping.is_competitive and mapping.opponents)

    def score(self, weights: Weights, plan: EpisodePlan, seen: Collection[str] = ()) -> Evaluation:
        """Play and judge. `seen` are the keys of `info` that the env is known to give."""
        return judged(self.play(weights, plan), self._criteria, seen)

    def score_with_baseline(self, weights: Weights, plan: EpisodePlan) -> Evaluation:
        """Play and judge, beside any baseline."""
        ours = self.play(weights, plan, alone=bool(self._baseline))
        return judged(ours, self._criteria, (), self.play_baseline(ours, plan))

    def play_baseline(self, ours: Evaluation, plan: EpisodePlan) -> Evaluation | None:
        """The baseline's episodes, if it was the opponent in `ours`, or is a rule."""
        if self._baseline and self.has_opponents:
            return results.opponents_side(ours)
        if not isinstance(self._baseline, Rule):
            return None
        play = self.play_rule if self._bounds else self.play  # Two rules see the same env.
        return play(self._baseline, plan)

    def play_rule(self, rule: Rule, plan: EpisodePlan) -> Evaluation:
        """The episodes of a rule that knows nothing of the wrappers, and so plays beneath them."""
        is_random, improved = rule.function is None, self._source.rule
        if improved and rule.function is improved.function:  # It runs there already.
            rule = replace(rule, function=lambda _, info: info[PROPOSAL_KEY])
        with beneath_wrappers(rule, self.pool) as outside:
            return self._play(outside, plan, alone=True, is_random=is_random)

    def play(self, who: Weights | Rule, plan: EpisodePlan, alone: bool = False) -> Evaluation:
        """The episodes of a policy or a rule, not yet judged.

        `alone` plays on one env, where the global generators are seeded for each episode too. A
        rule always does, since it may remember, and so do teams.
        """
        if isinstance(who, Rule):
            return self._play(who, plan, alone=True, is_random=who.function is None)
        return self._play(who, plan, alone or self.pool.has_teams, is_random=not plan.greedy)

    def _play(
        self, who: Weights | Rule, plan: EpisodePlan, alone: bool, is_random: bool
    ) -> Evaluation:
        """Each env plays a fixed number of episodes, so that short ones are not favoured."""
        pool, seed = self.pool, plan.seed
        size = 1 if alone and isinstance(pool, EnvList) else pool.size
        playing = list(range(size))  # The number of each env's present episode.
        played: dict[int, Finished] = {}
        identities: dict[int, int | None] = {}
        taken = 0

        if pool.mapping and isinstance(pool.mapping.opponents, RandomOpponents):
            is_random = True
        finder = RepeatFinder(pool, size == 1, is_random)
        observers, tracer = [finder, *plan.observers], None
        if plan.trace:
            names = names_in(self._source, pool.observation_space)
            tracer = tracer_for(pool, plan.trace, playing.__getitem__, names)
            observers.insert(0, tracer)
        player = self._player(who, plan.greedy)
        has_proposal = any(own.has_proposal for own in self._spaces.values())
        is_improving = has_proposal and not isinstance(who, Rule)
        loop = EpisodeLoop(pool, WithProposals(player, pool) if is_improving else player, observers)

        def next_seed(env: int) -> int:
            if size == 1:
                seed_global_generators(derive_seed(seed + playing[env] + 1, "global"))
            return seed + playing[env] + size

        def has_more(env: int) -> bool:
            return env < size and (plan.steps is not None or playing[env] < plan.episodes)

        if isinstance(pool, EnvList):
            pool.next_seed = next_seed
        for env in playing:
            player.reseed(env, derive_seed(seed + env, "sample"))
        active = [has_more(env) for env in range(pool.size)]
        with (
            borrowing_global_generators(derive_seed(seed, "global")),
            pool.locating_faults(lambda: taken + 1, role="evaluation env"),
            self.watch.recording(),
        ):
            loop.start([seed + number for number in playing])
            while any(active) and (plan.steps is None or taken < plan.steps):
                plan.between_steps()
                n_steps, finished = loop.step(active)
                taken += n_steps
                for episode in finished:
                    env = episode.env
                    played[playing[env]] = episode
                    identities[playing[env]] = finder.identity(episode)
                    playing[env] += size
                    active[env] = has_more(env)
                    player.reseed(env, derive_seed(seed + playing[env], "sample"))
        if tracer:
            tracer.close()
        numbers = sorted(played)
        known = None if finder.met_chance else [identities[number] for number in numbers]
        return self._summary([played[number] for number in numbers] or pool.unfinished(), known)

    def _summary(self, episodes: list[Finished], identities: list[int | None] | None) -> Evaluation:
        result = results.with_zeros(results.summarise(episodes, identities), self._criteria.info)
        if CUT_SHORT in result.info and not self._has_told_of_cuts:
            self._has_told_of_cuts = True
            cut = results.cut_episodes(result)
            logger.warning(_CUT, cut, len(episodes), f"{DEFAULT_EVAL_CAP:,}")
        return result

    def _player(self, who: Weights | Rule, greedy: bool) -> SeededPlayer:
        if isinstance(who, Rule):
            if spaces := next(iter(self._spaces.values()), None):
                who = replace(who, total=spaces.action.total)
            return rule_player(who, self.pool)
        if not self.pool.has_teams:
            return self._network("", who, self.pool.size, greedy)
        return TeamPlayer({x: self._network(x, who, 1, greedy) for x in self._bounds}, self.pool)

    def _network(self, team: str, weights: Weights, n_envs: int, greedy: bool) -> SeededPlayer:
        bound, own = resized(self._bounds[team], team_weights(weights, team), self._spaces[team])
        if bound.spaces.max_rows:
            return GrowingPlayer(bound, own, n_envs, greedy)
        return programs_of(bound).player(own, n_envs, greedy)

    def close(self) -> None:
        """Close the envs."""
        self.watch.finish()
        with borrowing_global_generators(0):
            self.pool.close()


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
