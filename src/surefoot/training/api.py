"""`surefoot.train` and `surefoot.resume`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from surefoot.core.config.sources import Source, as_sources, with_shorthands
from surefoot.policy.policy import Policy
from surefoot.runs.folder import PathLike
from surefoot.training.auto.arguments import algorithm_and_env, means_auto
from surefoot.training.auto.start import resume_auto, start_auto
from surefoot.training.launch import Launch
from surefoot.training.result import Episode, Run
from surefoot.training.session.callbacks import Callbacks
from surefoot.training.session.live import Live
from surefoot.training.start import start_run

OnRow = Callable[[int, dict[str, float]], Any]


def train(
    algorithm: Any = None,  # Or the env, where the algorithm is left out.
    env: Any = None,
    steps: int | float | str | None = None,
    *,
    out: PathLike | None = None,
    config: Source | Sequence[Source] = (),
    preset: bool = True,
    load: Policy | PathLike | None = None,
    resume: bool = False,
    trust: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    eval_env: Any = None,
    on_episode: Callable[[Episode], Any] | None = None,
    on_update: OnRow | None = None,
    on_eval: OnRow | None = None,
    callback: Callable[[Live], Any] | None = None,
    progress: bool = True,
    render: bool = False,
    **settings: Any,
) -> Run:
    """Train an agent.

    Args:
        algorithm: A name such as "ppo", or an `Algorithm` class or instance. With "auto", or
            none, a few recipes race, and the winner gets the rest of `max_seconds` or `steps`.
        env: An id, `file.py:name`, a factory, an env, a vector env or a `JaxEnv`; or the
            `env` settings. With no simulator, `(observation_space, action_space)`.
        steps: Env steps to train for; for `bc` and `iql`, gradient steps.
        out: The run's folder. Without it, nothing is written.
        config: Settings files or mappings; later ones win, and keyword settings win over all.
        preset: Whether to start from the tuned settings for this algorithm and env.
        load: A policy, its file or its run, to start from.
        resume: Whether to carry on if `out` already holds this run.
        trust: Whether `load` may run your own code that its file names.
        env_kwargs: Arguments for the env's constructor or factory, which gets them as they are.
        eval_env: What to evaluate on, if not copies of `env`.
        on_episode: Called with each `Episode`. Like the next three, it stops the run with False.
        on_update: Called with the step and each row of statistics.
        on_eval: Called with the step and each evaluation's row.
        callback: Called with a `Live` view of the run after each update.
        progress: Whether to show progress on standard error.
        render: Whether to show the first env in a window.
        **settings: Any setting, such as `seed=1`, `max_seconds="2m"`, `baseline=rule`,
            `improve=rule`, `data="log.csv"`, `data=frame` or `network={"hidden": [32]}`.
    """
    sources, (algorithm, env) = as_sources(config), algorithm_and_env(algorithm, env)
    if isinstance(env, Mapping):
        sources, env = [*sources, {"env": env}], None
    sources = [*sources, with_shorthands(settings, steps, env_kwargs)]
    callbacks = Callbacks(on_episode, on_update, on_eval, callback)
    launch = Launch(
        env=env,
        eval_env=eval_env,
        callbacks=callbacks,
        progress=progress,
        trust=trust,
        render=render,
    )
    if means_auto(algorithm, sources, load):
        return start_auto(sources, launch, out=out, preset=preset, resume=resume)
    return start_run(algorithm, sources, launch, out=out, preset=preset, load=load, resume=resume)


def resume(
    run: PathLike,
    steps: int | float | str | None = None,
    *,
    env: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    eval_env: Any = None,
    trust: bool = False,
    on_episode: Callable[[Episode], Any] | None = None,
    on_update: OnRow | None = None,
    on_eval: OnRow | None = None,
    callback: Callable[[Live], Any] | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Carry on the run in a folder from its last checkpoint; `steps` is a new total.

    Give `env` again if the run was trained on a factory or an object. If it used your own code,
    name that again (`env=`, `algorithm=`, `network=`, `wrappers=`), or pass `trust`. `settings`
    may change when the run ends, saves and evaluates. `env_kwargs` gives again the env's arguments
    that could not be stored, such as a DataFrame. The other arguments are as for `train`.
    """
    settings = with_shorthands(settings, steps, env_kwargs)
    callbacks = Callbacks(on_episode, on_update, on_eval, callback)
    launch = Launch(env=env, eval_env=eval_env, callbacks=callbacks, progress=progress, trust=trust)
    return resume_auto(run, [settings], launch)
