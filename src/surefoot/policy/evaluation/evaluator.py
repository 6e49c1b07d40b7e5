"""Playing a policy or a rule on seeded episodes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from surefoot.core.errors import InputError
from surefoot.core.seeds import derive_seed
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
from surefoot.envs.pools.multi_agent_list import MultiAgentList
from surefoot.envs.pools.opening import open_pool
from surefoot.envs.source import EnvSource
from surefoot.envs.spaces.pair import Spaces
from surefoot.learning.bound_algorithm import BoundAlgorithm, Weights
from surefoot.learning.resizing.spaces import SpaceResizer
from surefoot.learning.resizing.weights import resized
from surefoot.learning.teams import BoundTeams, team_weights
from surefoot.policy.evaluation.repeats import RepeatFinder
from surefoot.policy.evaluation.results import Evaluation, cut_episodes, summarise, with_zeros
from surefoot.policy.evaluation.trace import GameTracer, Trace, Tracer
from surefoot.policy.programs import programs_of
from surefoot.policy.proposals import WithProposals
from surefoot.policy.resizing import GrowingPlayer
from surefoot.policy.rules import beneath_wrappers, rule_player
from surefoot.policy.teams import TeamPlayer
from surefoot.policy.watching import Watch
from surefoot.rollout.episode_loop import EpisodeLoop, Observer, SeededPlayer
from surefoot.settings.schema import DEFAULT_EVAL_CAP

logger = logging.getLogger("surefoot")
_CUT = (
    "Evaluation cut %d of %d episodes short at %s steps, since the env has no time limit, so their "
    "scores are partial. To play longer, set eval.max_episode_steps, or evaluate's "
    "max_episode_steps."
)


class Evaluator:
    """Plays evaluations in envs that it keeps between them. With no `bound`, only rules play."""

    def __init__(
        self,
        bounds: BoundTeams | None,
        source: EnvSource,
        n_envs: int,
        reductions: Mapping[str, str],
        watch: Watch,
        make_mapping: MappingFactory,
    ) -> None:
        self._bounds = bounds or {}
        self._bound = next(iter(self._bounds.values()), None)
        self.watch, self._has_told_of_cuts = watch, False
        self._reductions, self._source = reductions, source
        attach = watch.attach if watch else None
        with borrowing_global_generators(0):
            self.pool = pool = open_pool(
                source, n_envs, reductions, attach, make_mapping, last_resort=DEFAULT_EVAL_CAP
            )
        try:
            watch.check_attached()
            if not has_simulator(pool.first):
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

    def run(
        self,
        who: Weights | Rule,
        seed: int,
        episodes: int,
        steps: int | None = None,
        *,
        greedy: bool = True,
        alone: bool = False,
        rule_acts_inside: bool = False,
        trace: Trace | None = None,
        observers: Sequence[Observer] = (),
        between_steps: Callable[[], None] = lambda: None,
    ) -> Evaluation:
        """Play `episodes`, or for `steps`. Episode k is seeded with `seed + k`.

        Each env plays a fixed number of episodes, so that short ones are not favoured. `alone`
        plays on one env, where a global generator is seeded for each episode too. A rule always
        does, since it may remember, and so do teams. With `rule_acts_inside`, a rule in the
        wrappers acts for `who`.
        """
        pool, taken, played = self.pool, 0, dict[int, Finished]()
        alone = alone or isinstance(who, Rule) or pool.has_teams
        size = 1 if alone and isinstance(pool, EnvList) else pool.size
        playing, player = list(range(size)), self._player(who, greedy)
        finder = RepeatFinder(pool, size == 1, self._draws_actions(who, greedy, rule_acts_inside))
        tracer = None
        if trace:
            names = names_in(self._source, pool.observation_space)
            parts = trace, playing.__getitem__, names
            tracer = (
                GameTracer(pool, *parts)
                if isinstance(pool, MultiAgentList)
                else Tracer(pool, *parts)
            )
        is_improving = self._bound and self._bound.spaces.has_proposal and not isinstance(who, Rule)
        shown = WithProposals(player, pool) if is_improving else player
        observers = [finder, *observers]
        loop = EpisodeLoop(pool, shown, [tracer, *observers] if tracer else observers)
        identities: dict[int, int | None] = {}

        def next_seed(env: int) -> int:
            if size == 1:
                seed_global_generators(derive_seed(seed + playing[env] + 1, "global"))
            return seed + playing[env] + size

        if isinstance(pool, EnvList):
            pool.next_seed = next_seed
        for env in playing:
            player.reseed(env, derive_seed(seed + env, "sample"))
        active = [env < size and (steps is not None or env < episodes) for env in range(pool.size)]
        with (
            borrowing_global_generators(derive_seed(seed, "global")),
            pool.locating_faults(lambda: taken + 1, role="evaluation env"),
        ):
            loop.start([seed + number for number in playing])
            while any(active) and (steps is None or taken < steps):
                between_steps()
                n_steps, finished = loop.step(active)
                taken += n_steps
                for episode in finished:
                    env = episode.env
                    played[playing[env]] = episode
                    identities[playing[env]] = finder.identity(episode)
                    playing[env] += size
                    active[env] = steps is not None or playing[env] < episodes
                    player.reseed(env, derive_seed(seed + playing[env], "sample"))
        if tracer:
            tracer.close()
        numbers = sorted(played)
        known = None if finder.met_chance else [identities[number] for number in numbers]
        result = summarise([played[number] for number in numbers] or pool.unfinished(), known)
        result = with_zeros(result, self._reductions)
        if CUT_SHORT in result.info and not self._has_told_of_cuts:
            self._has_told_of_cuts = True
            logger.warning(_CUT, cut_episodes(result), len(result.returns), f"{DEFAULT_EVAL_CAP:,}")
        return result

    def _draws_actions(self, who: Weights | Rule, greedy: bool, rule_acts_inside: bool) -> bool:
        """Whether the player, or its opponent, draws its actions."""
        if self.pool.mapping and isinstance(self.pool.mapping.opponents, RandomOpponents):
            return True
        if isinstance(who, Rule):
            return who.function is None and not rule_acts_inside
        return not greedy

    def _player(self, who: Weights | Rule, greedy: bool) -> SeededPlayer:
        if isinstance(who, Rule):
            if self._bound:
                who = replace(who, total=self._bound.spaces.action.total)
            return rule_player(who, self.pool)
        if not self.pool.has_teams:
            return self._network("", who, self.pool.size, greedy)
        return TeamPlayer({x: self._network(x, who, 1, greedy) for x in self._bounds}, self.pool)

    def _network(self, team: str, weights: Weights, n_envs: int, greedy: bool) -> SeededPlayer:
        bound, own = resized(self._bounds[team], team_weights(weights, team), self._spaces[team])
        if bound.spaces.max_rows:
            return GrowingPlayer(bound, own, n_envs, greedy)
        return programs_of(bound).player(own, n_envs, greedy)

    @property
    def has_opponents(self) -> bool:
        """Whether its envs are contests, in which a baseline plays the other side."""
        mapping = self.pool.mapping
        return bool(mapping and mapping.is_competitive and mapping.opponents)

    def run_baseline(self, rule: Rule, seed: int, episodes: int, **options: Any) -> Evaluation:
        """Play a rule that knows nothing of the policy's wrappers."""
        with beneath_wrappers(rule, self.pool) as outside:
            return self.run(
                outside, seed, episodes, rule_acts_inside=outside is not rule, **options
            )

    def close(self) -> None:
        """Close the envs."""
        self.watch.finish()
        with borrowing_global_generators(0):
            self.pool.close()
