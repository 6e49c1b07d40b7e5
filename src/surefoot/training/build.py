"""Opening a run's envs, and choosing its device and its loop."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import jax

from surefoot.envs.jax_env import JaxEnv
from surefoot.envs.pools.opening import open_pool
from surefoot.envs.source import EnvSource
from surefoot.errors import InputError
from surefoot.kit import Episodes, Spaces
from surefoot.learning.bound_algorithm import BoundAlgorithm, bind
from surefoot.learning.choice import learning_for
from surefoot.learning.compiling import device_name, find_device
from surefoot.loops.compiled.loop import CompiledLoop
from surefoot.loops.history import History
from surefoot.loops.host.loop import HostLoop
from surefoot.loops.loop import Loop
from surefoot.policies.evaluation import Evaluator
from surefoot.policies.watching import Watch
from surefoot.runs.weights_and_biases import import_wandb
from surefoot.settings.schema import RunSettings

_ON_A_TWIN = ", on the env's compiled twin (backend=gymnasium trains on the real one)"


@dataclass(frozen=True)
class RunParts:
    """The parts of a run, checked and ready to start."""

    settings: RunSettings  # With all that was left to the env filled in.
    history: History
    bound: BoundAlgorithm
    loop: Loop
    evaluator: Evaluator | None
    watch: Watch
    device: str
    backend: str  # In words, for the user.


@contextmanager
def build_run(
    settings: RunSettings,
    env: Any = None,
    eval_env: Any = None,
    source: EnvSource | None = None,
    render: bool = False,
) -> Iterator[RunParts]:
    """Build a run's parts on its device, and close them after. `env` is given if it has no id."""
    with ExitStack() as stack:
        device = find_device(settings.device)
        stack.enter_context(jax.default_device(device))
        source = source or EnvSource(settings.env, env)
        stack.callback(source.close)
        if "wandb" in settings.log.to:
            import_wandb()
        watch = Watch(video=bool(settings.log.video_every), window=render)
        stack.callback(watch.finish)
        compiled = _compiled_env(settings, source, watch)
        if render:  # Stored, so that the run resumes in the same loop without a window.
            settings = settings.changed(env={"backend": "gymnasium"})
        in_workers = bool(settings.workers or settings.ray)
        if in_workers:
            from surefoot.loops.workers.planning import open_worker_loop, plan_workers

            watch.check_attached()
            settings = plan_workers(settings, source)
        # With workers, one env is made here only to read its spaces.
        n_envs = 1 if in_workers else settings.env.n_envs
        envs: Any = compiled or open_pool(source, n_envs, settings.log.info, watch.attach)
        if in_workers:
            envs.close()
        elif not compiled:
            stack.callback(envs.close)
            settings = settings.changed(env={"n_envs": envs.size})
        watch.check_attached()
        bound = _bind(settings, envs)
        settings = settings.changed(network=bound.setup.network)
        history = History(settings)
        if settings.network.custom:
            _check_differentiable(bound, envs_on_host=not compiled)
        loop: Loop
        if compiled:
            loop = CompiledLoop(bound, compiled, settings, history)
            backend = "the compiled loop" + source.has_twin * _ON_A_TWIN
        elif in_workers:
            loop = open_worker_loop(bound, source, settings, history)
            backend = f"{settings.workers} workers"
        else:
            loop, backend = HostLoop(bound, envs, settings.seed, history), "the host loop"
        stack.callback(loop.close)
        evaluator = _evaluator(settings, bound, source, env, eval_env)
        if evaluator:
            stack.callback(evaluator.close)
        yield RunParts(
            settings, history, bound, loop, evaluator, watch, device_name(device), backend
        )


def completed(settings: RunSettings) -> RunSettings:
    """`settings` with the network's defaults chosen from the env's spaces, if it names an env."""
    if settings.env.id is None:
        return settings
    with closing(open_pool(EnvSource(settings.env), 1, {})) as envs:
        return settings.changed(network=_bind(settings, envs).setup.network)


def _bind(settings: RunSettings, envs: Any) -> BoundAlgorithm:
    spaces = Spaces(envs.observation_space, envs.action_space, settings.env.channels)
    return bind(settings.algorithm, spaces, settings.network)


def _check_differentiable(bound: BoundAlgorithm, envs_on_host: bool) -> None:
    learning = learning_for(bound, 1, envs_on_host)
    try:
        learning.trace()
    except (ValueError, TypeError, NotImplementedError, AssertionError) as error:
        network: Any = bound.setup.network.custom
        raise InputError(
            f"{type(bound.algorithm).__name__} cannot differentiate {network.__name__} as it "
            f"needs to: {str(error).split('. ')[0]}. Replace that operation, or hold it "
            "constant with jax.lax.stop_gradient."
        ) from error


def _compiled_env(settings: RunSettings, source: EnvSource, watch: Watch) -> JaxEnv | None:
    """The env for the compiled loop, or None for the host loop."""
    backend, limit = settings.env.backend, settings.env.max_episode_steps
    if backend == "gymnasium":
        return None
    env = source.compiled()
    if env is None:
        obstacle = "this env has no compiled twin, or wrappers or kwargs have changed it"
    elif watch:
        obstacle = "only the real env can be rendered"
    elif settings.workers or settings.ray:
        obstacle = "workers run the host loop"
    elif isinstance(settings.algorithm.experience(), Episodes) and not (
        limit or env.max_episode_steps
    ):
        obstacle = "whole episodes need a time limit (env.max_episode_steps)"
    else:
        is_changed = source.has_twin and (limit is not None or settings.log.info)
        return None if is_changed and backend == "auto" else env
    if backend == "compiled":
        raise InputError(f"env.backend cannot be 'compiled': {obstacle}. Use 'auto'.")
    return None


def _evaluator(
    settings: RunSettings, bound: BoundAlgorithm, source: EnvSource, env: Any, eval_env: Any
) -> Evaluator | None:
    evaluation, own = settings.eval, source.settings
    if not evaluation.every or (eval_env is None and source.is_single_object):
        return None
    changes: dict[str, Any] = {
        "kwargs": (own.kwargs if eval_env is None else {}) | evaluation.env_kwargs,
        "max_episode_steps": evaluation.max_episode_steps or own.max_episode_steps,
        "atari": own.atari.model_copy(update={"native": False}),
    }
    if isinstance(eval_env, str):
        changes["id"], env = eval_env, None
    elif eval_env is not None:
        env = eval_env
    eval_source = EnvSource(own.model_copy(update=changes), None if isinstance(env, str) else env)
    if source.is_single_object and env is source.origin:
        raise InputError("eval_env is the training env itself. Give it an env of its own.")
    n_envs = 1 if evaluation.steps else min(settings.env.n_envs, evaluation.episodes)
    return Evaluator(bound, eval_source, n_envs, settings.log.info, Watch(evaluation.video))
