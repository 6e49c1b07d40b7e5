"""When a run's evaluation gets envs of its own: at the start, only at the end, or never."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple

from surefoot.algorithms.registry import is_offline
from surefoot.core.config.settings import MAX_COUNT
from surefoot.core.errors import InputError, SurefootError
from surefoot.core.naming.rules import find_rule
from surefoot.core.seeds import derive_seed
from surefoot.envs.arguments import check_given, unshared
from surefoot.envs.calls import probing
from surefoot.envs.compatibility.exits import EnvExitError
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.kinds import can_close, has_simulator
from surefoot.envs.multi_agent.policy_mapping import MappingFactory
from surefoot.envs.pools.global_generators import borrowing_global_generators
from surefoot.envs.pools.opening import SecondCopyError, open_pool
from surefoot.envs.pools.pool import Pool
from surefoot.envs.settings import EnvSettings
from surefoot.envs.source import EnvSource
from surefoot.learning.teams import BoundTeams
from surefoot.policy.evaluation.results import Criteria, Evaluation
from surefoot.policy.evaluation.scorer import EpisodePlan, Scorer, evaluation_source
from surefoot.policy.mapping import for_evaluation
from surefoot.policy.rules import rule_player
from surefoot.policy.watching import Watch
from surefoot.rollout.episode_loop import EpisodeLoop
from surefoot.rollout.loop import Loop
from surefoot.settings.schema import EvalSettings, RunSettings
from surefoot.training.launch import Launch

_ONLY_AT_THE_END = (
    "Another copy of the env cannot be made while training has it open ({}), so the policy is "
    "evaluated only at the end. To say so, set n_envs=1 and eval.every to steps."
)
_ONE_ENV = (
    "The factory gives the same env at every call, so evaluation is off, as for a single env "
    "object. Let it make a new env each time, or give eval_env."
)
_NO_TEST_PERIOD = "eval.final_env_kwargs cannot be used. {}"
_SHARE_TO_TRY_A_RULE = 0.001  # Of `max_calls`.


class TrainingEnvs(NamedTuple):
    """A run's training envs, which may stand in the way of its evaluation envs."""

    loop: Loop
    pool: Pool | None  # In this process: training's own, or a stand-in for a lone worker's.

    @property
    def are_in_workers(self) -> bool:
        """Whether `pool` is only a stand-in."""
        return self.loop.kind == "workers"


class EvaluationEnvs:
    """A run's evaluation envs. One may hold a port or a licence, so none is made before it must."""

    def __init__(
        self,
        settings: RunSettings,
        bounds: BoundTeams,
        source: EnvSource,
        training: TrainingEnvs,
        trust: bool,
    ) -> None:
        self._settings, self._bounds, self._source = settings, bounds, source
        self._training = training
        self._scorer: Scorer | None = None
        self._opened_on = source
        self.only_at_end = False
        self.test_period: EnvSource | None = None
        self.training_period: EnvSource | None = None  # Unless it was given an env of its own.
        self.rule = None if (name := settings.baseline) is None else Rule(find_rule(name))
        self._baseline: Evaluation | None = None
        self.make_mapping = partial(
            for_evaluation, settings.agents, trust, rival=self.rule, total=settings.actions.total
        )

    def plan(
        self, *purpose: int | str, between_steps: Callable[[], None] = lambda: None
    ) -> EpisodePlan:
        """The episodes that every evaluation plays or, with a purpose, as many fresh ones."""
        settings = self._settings.eval
        seed = derive_seed(self._settings.seed, "eval", *purpose) // 2  # With room to count up.
        return EpisodePlan(seed, settings.episodes, settings.steps, between_steps=between_steps)

    def baseline(self, between_steps: Callable[[], None] = lambda: None) -> Evaluation | None:
        """The rule's score on the episodes of every evaluation, unless it is the opponent."""
        if self.rule and self._baseline is None and not self.open().has_opponents:
            plan = self.plan(between_steps=between_steps)
            self._baseline = self.open().play_rule(self.rule, plan)
        return self._baseline

    def open(self, period: EnvSource | None = None) -> Scorer:
        """A scorer on these envs, or on another period's, which then take their place.

        If it was left until the end, the training envs are closed first.
        """
        source = period or self._source
        if source is not self._opened_on:
            self.close()
            self._opened_on = source
        if self._scorer is None:
            left_open = self._end_training() if self.only_at_end else None
            try:
                self._scorer = self._make(source)
            except Exception as error:
                if not (self.only_at_end and _is_envs_own(error)):
                    raise
                if left_open is None or period:
                    raise SecondCopyError(error) from error
                self._scorer = self._make(EnvSource(EnvSettings(), left_open))
        return self._scorer

    def _end_training(self) -> object:
        """Close the training envs. Gives one that has no `close`, and could serve evaluation."""
        loop, pool = self._training
        loop.close_envs()
        if pool is None or self._training.are_in_workers:
            return None
        env, evaluation = pool.first, self._settings.eval
        pool.close()
        self._training = TrainingEnvs(loop, None)
        is_alike = not (evaluation.env_kwargs or evaluation.max_episode_steps)
        return env if is_alike and not can_close(env) else None

    def _make(self, source: EnvSource) -> Scorer:
        settings, evaluation = self._settings, self._settings.eval
        n_envs = 1 if evaluation.steps else min(settings.env.n_envs, evaluation.episodes)
        criteria, watch = Criteria.of(settings), Watch(evaluation.video)
        return Scorer(self._bounds, source, criteria, self.make_mapping, self.rule, n_envs, watch)

    def try_test_period(self) -> None:
        """Make its env, reset it and close it again, so that a fault shows before step 1."""
        training = self._training.pool
        with closing(self), borrowing_global_generators(0):
            pool = self.open(self.test_period).pool
            if training and not pool.identities().isdisjoint(training.identities()):
                pool.owns_envs = training.owns_envs = False
                raise InputError("The factory gives the same env at every call. Make a new one.")
            seeds = range(1 if pool.has_teams else pool.size)
            EpisodeLoop(pool, rule_player(Rule(), pool), []).start(seeds)

    def close(self) -> None:
        """Close whatever was opened."""
        scorer, self._scorer = self._scorer, None
        with closing(self._opened_on):
            if scorer is not None:
                scorer.close()


def plan_evaluation(
    settings: RunSettings,
    bounds: BoundTeams,
    source: EnvSource,
    launch: Launch,
    in_use: TrainingEnvs,
    stack: ExitStack,
    notify: Callable[[str], None],
    is_resumed: bool,
) -> EvaluationEnvs | None:
    """The evaluation's envs, which `stack` closes; None if the run is never evaluated.

    They are opened now if they can be open beside the training envs, and otherwise at the end.
    """
    evaluation, eval_env, training = settings.eval, launch.eval_env, in_use.pool
    needs_final_score = settings.baseline or evaluation.final_env_kwargs
    if training and eval_env is None and is_offline(settings.algorithm):
        if not (has_simulator(training.first) or needs_final_score):
            return None
        if source.is_single_object:  # Training leaves it free.
            eval_env, training = source.origin, None
    is_off = not evaluation.every or (eval_env is None and source.is_single_object)
    if is_off and not needs_final_score:
        return None
    own_source = evaluation_source(evaluation, source, eval_env)
    in_use = in_use._replace(pool=training)
    envs = EvaluationEnvs(settings, bounds, own_source, in_use, launch.trust)
    stack.callback(envs.close)
    if eval_env is None:
        envs.training_period = _period({}, evaluation, source, None)
    if evaluation.final_env_kwargs:
        _add_test_period(
            envs, evaluation, source, None if own_source.is_single_object else eval_env, training
        )
    if is_off:
        envs.only_at_end = True
        return envs
    is_copy = eval_env is None and not (evaluation.env_kwargs or evaluation.video)
    is_due_midway = (settings.steps or MAX_COUNT) > evaluation.every
    # Only a second call tells whether a function makes new envs.
    if training and is_copy and not is_due_midway and isinstance(source.origin, str | type):
        envs.only_at_end = True
        return envs
    try:
        pool = envs.open().pool
    except Exception as error:
        if not (training and _is_envs_own(error)):
            raise
        if not is_copy and _can_copy(source, eval_env, envs.make_mapping):
            raise
        # A run that is resumed for longer keeps the interval that suited its first length.
        if is_due_midway and not (settings.has_usual_eval_interval or is_resumed):
            raise SecondCopyError(error) from error
        if is_due_midway:
            notify(_ONLY_AT_THE_END.format(f"{type(error).__name__}: {error}"))
        envs.only_at_end = True
        return envs
    if training and in_use.are_in_workers:  # A worker has its own copy, even of one object.
        training.owns_envs = pool.identities().isdisjoint(training.identities())
        training = None
    if training is None or pool.identities().isdisjoint(training.identities()):
        with probing(_SHARE_TO_TRY_A_RULE):
            envs.baseline()  # Now, so that a faulty rule is refused before step 1.
        return envs
    # Evaluation was handed the very env that training has.
    pool.owns_envs = False
    if eval_env is not None:
        raise InputError("eval_env is the training env itself. Give it an env of its own.")
    training.owns_envs = False
    if settings.baseline:
        envs.only_at_end = True
        return envs
    notify(_ONE_ENV)
    return None


def _period(
    kwargs: dict[str, Any], evaluation: EvalSettings, source: EnvSource, eval_env: Any
) -> EnvSource:
    """The source of evaluation envs that have `kwargs` in place of `eval.env_kwargs`."""
    changed = evaluation.model_copy(update={"env_kwargs": unshared(kwargs)})
    return evaluation_source(changed, source, eval_env)


def _add_test_period(
    envs: EvaluationEnvs,
    evaluation: EvalSettings,
    source: EnvSource,
    eval_env: Any,
    training: Pool | None,
) -> None:
    """Give `envs` their test period, and try it, unless the env exists only once."""
    kwargs = evaluation.final_env_kwargs or {}
    check_given(kwargs, "The test period's", "eval={'final_env_kwargs': ...}")
    try:
        envs.test_period = _period(kwargs, evaluation, source, eval_env)
        envs.try_test_period()
    except Exception as error:
        if not _is_envs_own(error):
            raise InputError(_NO_TEST_PERIOD.format(error)) from None
        cause = f"Its env raised {type(error).__name__}: {error}"
        if training is None or _can_copy(source, eval_env, envs.make_mapping):
            raise InputError(_NO_TEST_PERIOD.format(cause)) from error
        if not can_close(training.first):
            advice = "If it can exist only once, give it a close() that frees what it holds."
            raise InputError(_NO_TEST_PERIOD.format(f"{cause}. {advice}")) from error


def _is_envs_own(error: Exception) -> bool:
    return isinstance(error, EnvExitError) or not isinstance(error, SurefootError)


def _can_copy(source: EnvSource, eval_env: Any, make_mapping: MappingFactory) -> bool:
    """Whether a plain second copy can be made, so that the evaluation's settings are to blame."""
    if eval_env is not None:
        return True
    try:
        with borrowing_global_generators(0):
            open_pool(source, 1, {}, make_mapping=make_mapping).close()
    except Exception:
        return False
    return True
