"""A run in progress: its policies, whether it is over, and what its checkpoint holds."""

import logging
from dataclasses import replace
from typing import Any

from surefoot.core.config.settings import MAX_COUNT
from surefoot.envs.calls import current_meter
from surefoot.learning.bound_algorithm import Weights
from surefoot.learning.teams import team_weights
from surefoot.policy.policy import Policy, whole
from surefoot.policy.trained import Trained
from surefoot.rollout.host.team_loop import TeamLoop
from surefoot.runs.checkpoints import Snapshot
from surefoot.runs.folder import RunFolder
from surefoot.settings.calls import is_length_capped, planned_steps
from surefoot.training.build import RunParts
from surefoot.training.call_budget import CallBudget
from surefoot.training.result import Run
from surefoot.training.session.capped_evaluation import CappedEvaluation
from surefoot.training.session.periodic_evaluation import PeriodicEvaluation

logger = logging.getLogger("surefoot")


class RunState:
    """A run's loop, history and evaluations."""

    def __init__(self, parts: RunParts) -> None:
        self.settings, self.history, self.loop = parts.settings, parts.history, parts.loop
        meter = current_meter() if parts.settings.max_calls else None
        self.budget = budget = CallBudget(parts, meter) if meter else None
        self.evaluations = CappedEvaluation(parts, budget) if budget else PeriodicEvaluation(parts)
        if parts.is_judged_on_its_log:
            from surefoot.training.session.logged_evaluation import LoggedEvaluation

            self.evaluations = LoggedEvaluation(parts)
        self._bound, self._bounds, self._source = parts.bound, parts.bounds, parts.source

    @property
    def goal_reached(self) -> str | None:
        """The setting that ends the run here, if any does."""
        history, (steps, episodes) = self.history, self.history.totals
        if history.step >= min(steps, MAX_COUNT) and self.loop.settled:
            is_all = is_length_capped(self.settings) and steps >= planned_steps(self.settings)
            return "max_calls" if is_all else "steps"
        if self.budget and self.budget.is_spent:
            return "max_calls"
        if history.episode >= episodes:
            return "max_episodes"
        return "target_reward" if history.target_met else None

    @property
    def is_over(self) -> bool:
        """Whether there is no more training to do."""
        return bool(self.goal_reached) or self.history.is_out_of_time

    @property
    def is_wrapped_up(self) -> bool:
        """Whether all the training so far is logged and scored."""
        is_unscored = self.evaluations.is_behind or self.evaluations.lacks_final_score
        return self.history.pending is None and not is_unscored

    def latest_policy(self) -> Policy:
        """A copy of the present policy."""
        return self._policy(self.loop.weights(), self.history.step)

    def best_policy(self) -> Policy | None:
        """The best policy that has been evaluated."""
        best = self.evaluations.best
        return self._policy(best, self.evaluations.best_step) if best else None

    def _policy(self, weights: Weights, step: int) -> Policy:
        trained = Trained(
            self.settings,
            self._bound,
            weights,
            step,
            factory=self._source.factory,
            has_masks=self.history.has_masks,
            info_keys=tuple(sorted(self.history.info_keys)),
            env_spaces=self._source.own_spaces,
        )
        if not isinstance(self.loop, TeamLoop):
            return Policy(trained)
        teams = {}
        for name, agents in (self.settings.agents.policies or {}).items():
            bound = self._bounds[name]
            teams[name] = replace(
                trained,
                settings=self.settings.for_team(agents).changed(network=bound.setup.network),
                bound=bound,
                weights=team_weights(weights, name),
                has_masks=self.loop.teams[name].recorder.was_given_masks,
                env_spaces=self.loop.bare_spaces(name) if self.settings.env.wrappers else None,
            )
        return Policy(replace(next(iter(teams.values())), settings=self.settings, teams=teams))

    def snapshot(self, latest: Policy) -> Snapshot:
        """All that a checkpoint holds."""
        loop = self.loop.snapshot()
        tree = {
            "loop": loop.tree,
            "history": self.history.snapshot(),
            "kind": self.loop.stored_kind,
            "evaluations": self.evaluations.snapshot(),
        }
        return Snapshot(tree | whole(latest).description(), loop.blocks)

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Go on from a checkpoint, once the history has been restored to it."""
        self.evaluations.restore(checkpoint["evaluations"])
        if self.budget:
            self.budget.resume()
        for name, value in self.history.env_values.items():
            self.loop.set_envs(name, value)
        afresh = self.loop.restore(Snapshot(checkpoint["loop"], checkpoint["blocks"]))
        if afresh and not self.goal_reached:
            logger.warning(
                "The envs could not be restored (%s), so their episodes start afresh; "
                "all else is as it was.",
                afresh,
            )

    def result(self, folder: RunFolder | None, resumed_from: int | None, stopped_by: str) -> Run:
        """What the user gets back."""
        history, latest, best = self.history, self.latest_policy(), self.best_policy()
        return Run(
            policy=best if best and self.settings.improve else latest,
            best_policy=best,
            _latest_policy=latest,
            best_score=self.evaluations.final_score,
            estimate=self.evaluations.estimate,
            steps=history.step,
            updates=history.updates,
            calls=self.budget.meter.used if self.budget else None,
            seconds=history.seconds,
            config=self.settings.to_data(),
            folder=folder.path if folder else None,
            resumed_from=resumed_from,
            stopped_by=stopped_by,
            _last_evaluation=self.evaluations.current,
            _tables=history.tables,
            _data_scores=history.data_scores,
        )
