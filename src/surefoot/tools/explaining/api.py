"""`surefoot.explain`: what a policy does, measured by playing it."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from surefoot.core.config.settings import Count, Settings
from surefoot.core.config.sources import Source, as_sources
from surefoot.core.errors import InputError, import_extra
from surefoot.core.naming.rules import find_rule
from surefoot.envs.compatibility.rules import Rule
from surefoot.envs.spaces.actions.codec import ActionCodec
from surefoot.envs.spaces.actions.settings import ActionSettings
from surefoot.policy.evaluation import results
from surefoot.policy.evaluation.results import Criteria, Evaluation, gap_between, judged
from surefoot.policy.evaluation.scorer import Scorer, evaluation_source
from surefoot.policy.mapping import for_evaluation
from surefoot.policy.policy import Policy, inside
from surefoot.policy.trained import Trained
from surefoot.policy.wrapped import acting_wrappers
from surefoot.runs.folder import PathLike
from surefoot.runs.output_files import write_file
from surefoot.settings.stored import revise_stored
from surefoot.settings.trust import check_trust, risky_names
from surefoot.tools.explaining.decisions import layouts
from surefoot.tools.explaining.effects import measure_importance, measure_responses
from surefoot.tools.explaining.inputs import find_inputs
from surefoot.tools.explaining.page import as_html
from surefoot.tools.explaining.playing import Simulator
from surefoot.tools.explaining.result import Explanation, Measurements, ShortRule
from surefoot.tools.policies import given_policy
from surefoot.training.result import Run

_CHANGEABLE = ("env", "eval", "improve", "agents.others", "device")
_SHARE_TO_REPORT, _MOST_INPUTS_DRAWN = 0.06, 4
_NO_ENV = (
    "explain measures by playing, and no simulator is stored with this policy. Give one with env= "
    "(--env). With only a log, eval --data can estimate the policy's reward."
)
_UNREAD = "A short rule reads no image, Sequence, Graph or huge array, which leaves out: {}."
_NOTHING_TO_READ = "So there is no short rule."
_NO_ROOM = "There is no short rule, since none that has room in 25 lines could play."
_NO_MEMORY = "The policy has a memory, and the short rule sees only the present step."


class _Request(Settings):
    steps: Count | None


def explain(
    policy: Policy | Run | PathLike,
    env: Any = None,
    *,
    out: PathLike | None = None,
    baseline: Any = None,
    steps: int | None = None,
    best: bool = False,
    trust: bool = False,
    config: Source | Sequence[Source] | None = None,
) -> Explanation:
    """Find which inputs matter, how the action responds to them, and a short rule like the policy.

    Args:
        policy: A `Policy`, a `Run`, a run's folder, or a file that `surefoot.load` reads.
        env: The env to play on. Default: the policy's own.
        out: The folder for `rule.py` and `explanation.html`. No file there is overwritten.
            Default: `explanation`, in the run's folder or else the working one.
        baseline: A rule to compare with. Default: the run's own.
        steps: About how many steps to play in all. Default: 200,000, or fewer on a slow env.
        best: Take a run's best evaluated policy, not its latest.
        trust: Whether your own code, which a stored run names, may run.
        config: Other `env` and `eval` settings, such as `{"env.names": [...]}`.
    """
    import_extra("sklearn.tree", "explain", "Explaining a policy")
    steps, sources = _Request.parse({"steps": steps}).steps, as_sources(config)
    trained, folder = inside(given_policy(policy, best, trust, sources)), _folder(policy, out)
    settings, named = trained.settings, set[str]()
    if sources:
        stored = settings.to_data()
        settings, named = revise_stored(stored, sources, _CHANGEABLE, "in explain", trust=True)
        trusts_rule = trained.trusts_rule or "improve" in named
        trained = replace(trained, settings=settings, trusts_rule=trusts_rule)
    if baseline is None:
        check_trust(settings.to_data(), ["eval.baseline"], named, trained.trust)
        baseline = settings.eval.baseline
    rival = trained.rule() if baseline is None else Rule(find_rule(baseline))
    flags = ["--best"] if best else []
    if any(risky_names(settings.to_data(), key) for key in ("env.id", "env.wrappers", "improve")):
        flags.append("--trust")
    with ExitStack() as stack:
        scorer = _open_scorer(trained, env, rival, named, stack)
        simulator = Simulator(scorer, trained.weights, rival, steps)
        return _explained(simulator, trained, rival, folder, flags)


def _folder(policy: object, out: PathLike | None) -> Path:
    if out is None:
        home = policy.folder if isinstance(policy, Run) else policy
        is_folder = isinstance(home, str | os.PathLike) and Path(home).expanduser().is_dir()
        out = Path(str(home) if is_folder else ".", "explanation")
    folder = Path(out).expanduser().absolute()
    nearest = next(own for own in (folder, *folder.parents) if own.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write in {out}. Choose another folder with out= (--out).")
    return folder


def _open_scorer(
    trained: Trained, env: Any, rival: Rule | None, named: set[str], stack: ExitStack
) -> Scorer:
    """A scorer on the env that `surefoot eval` would play."""
    settings = trained.settings
    changes: dict[str, Any] = {"wrappers": settings.env.wrappers} if "env.wrappers" in named else {}
    if getattr(env, "surefoot_wrappers", None) == settings.env.wrappers:  # From `make_env`.
        changes["wrappers"] = ()
    if env is None and "env.id" in named:
        env = settings.env.id
    if env is None and settings.env.id is None and trained.factory is None:
        raise InputError(_NO_ENV)
    training = trained.env_source(env, **changes)
    training.rule = trained.rule()
    given = {key: own for key, own in settings.env.kwargs.items() if f"env.kwargs.{key}" in named}
    evaluating = settings.eval.model_copy(update={"env_kwargs": settings.eval.env_kwargs | given})
    source = evaluation_source(evaluating, training, None)
    stack.callback(source.close)
    make_mapping = partial(
        for_evaluation,
        settings.agents,
        trained.trust,
        rival=rival,
        is_named="agents.others" in named,
        total=settings.actions.total,
    )
    if settings.agents.are_given and acting_wrappers(trained):
        raise InputError(
            "explain cannot see beneath env.wrappers in a PettingZoo env, so its figures and its "
            "rule would not be the env's. Wrap the env in the function that makes it."
        )
    scorer = Scorer(trained.bounds, source, Criteria.of(settings), make_mapping, rival)
    return stack.enter_context(closing(scorer))


def _explained(
    simulator: Simulator, trained: Trained, rival: Rule | None, folder: Path, flags: list[str]
) -> Explanation:
    from surefoot.tools.explaining.rule_file import RuleFile  # These bring scikit-learn.
    from surefoot.tools.explaining.search import best_candidate

    settings, scorer, intervention = trained.settings, simulator.scorer, simulator.intervention
    criteria, episodes = Criteria.of(settings), simulator.share(_SHARE_TO_REPORT, 3)
    actions = ActionCodec(intervention.action_space, ActionSettings(total=settings.actions.total))
    hidden = settings.network.privileged  # A short rule must do without these too.
    inputs = find_inputs(intervention.observation_space, actions, settings.env, hidden)

    def beside(ours: Evaluation, theirs: Evaluation | None) -> Evaluation:
        """`ours` judged beside `theirs`, on the episodes that both have played."""
        if theirs:
            ours = results.from_rows(results.to_rows(ours)[: len(theirs.returns)])
        return judged(ours, criteria, trained.info_keys, theirs)

    def play(rule: Rule) -> Evaluation:
        return simulator.in_batches(partial(scorer.play_rule, rule), 0, episodes, fewest=10)

    played = simulator.play(0, episodes)
    yardstick = None if scorer.has_opponents else rival
    theirs = play(yardstick or Rule())
    gain = gap_between(played, theirs, "reward")
    if rival and scorer.has_opponents:
        theirs = results.opponents_side(played)

    importance, states = measure_importance(simulator, actions, inputs)
    ranked = [*dict.fromkeys([*(each for own in importance for each in own.inputs), *inputs])]
    readable = [own for own in ranked if own.kind != "whole" and own.n_rows >= 0]
    file, rule = RuleFile(readable, actions, states), None
    found = best_candidate(simulator, file, states, criteria, gain.mean) if readable else None
    if found:
        path = _write_anew(folder, "rule.py", found.text)
        earned = beside(play(Rule(find_rule(f"{path}:rule"))), played)
        rule = ShortRule(path, found.form.kind, found.text, earned)

    has_memory, notes = trained.bound.sequence_length > 1, []
    if unread := [own.name for own in inputs if own not in file.variables]:
        notes.append(_UNREAD.format(", ".join(unread)))
    if not rule:
        notes.append(_NO_ROOM if readable else _NOTHING_TO_READ)
    elif has_memory:
        notes.append(_NO_MEMORY)
    played = beside(played, theirs if rival else None)
    gain_over = "the baseline" if yardstick else "random play"
    measurements = Measurements(played, gain, gain_over, importance, rule, notes)

    layout = found.form.layout if found else layouts(actions, inputs, file.masks)[0]
    main = [own for own in ranked if own.kind != "whole"][:_MOST_INPUTS_DRAWN]
    responses, shown = [], (states, simulator.states_in_order())
    if not (has_memory and scorer.pool.mapping):  # Its agents' memories would mix.
        for own in main:
            responses += measure_responses(simulator, own, layout, shown, rival)
    page = as_html(settings, measurements, responses, flags)
    return Explanation(_write_anew(folder, "explanation.html", page), measurements)


def _write_anew(folder: Path, name: str, text: str) -> Path:
    """Write a file, numbered if another has its name, since a run may depend on that rule."""
    content, first = text.encode(), folder / name
    paths = (first.with_stem(f"{first.stem}-{n}") if n > 1 else first for n in count(1))
    for path in paths:
        if not os.path.lexists(path):
            write_file(path, content)
        if path.is_file() and path.read_bytes() == content:
            break
    return path
