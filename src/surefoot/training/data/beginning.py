"""Starting a run's loop at step 0, from any saved policy and any data."""

from surefoot.core.seeds import derive_seed
from surefoot.kit import Dataset, Replay
from surefoot.learning.bound_algorithm import Weights
from surefoot.learning.datasets.transitions import counted
from surefoot.learning.resizing.layers import acts_as_saved, with_the_rest_fresh
from surefoot.learning.resizing.weights import Arrays
from surefoot.learning.teams import join_teams
from surefoot.policy.estimation.log import Steps
from surefoot.settings.combinations import is_distilled
from surefoot.training.build import RunParts


def _made_whole(loaded: Arrays, parts: RunParts) -> Weights:
    """The loaded arrays with the rest fresh. A team's are named `team/array`."""
    if not parts.settings.agents.policies:
        return with_the_rest_fresh(loaded, parts.bound, parts.settings.seed)
    teams = {}
    for team, bound in parts.bounds.items():
        own = {x.removeprefix(f"{team}/"): loaded[x] for x in loaded if x.startswith(f"{team}/")}
        seed = derive_seed(parts.settings.seed, "team", team)
        teams[team] = with_the_rest_fresh(own, bound, seed)
    return join_teams(teams)


def begin(parts: RunParts, loaded: Arrays | None) -> str | None:
    """Start the loop, from a loaded policy or else the data's clone. Gives lines on any data."""
    settings, bound, loop = parts.settings, parts.bound, parts.loop
    weights = _made_whole(loaded, parts) if loaded else None
    if settings.data.source is None:
        loop.start(weights)
        return None
    from surefoot.training.data.gathering import gather
    from surefoot.training.data.head_start import clone
    from surefoot.training.data.scores import score_data

    needs = bound.algorithm.experience()
    is_offline = isinstance(needs, Dataset)
    needs_rewards = not isinstance(needs, Dataset) or needs.needs_rewards
    if parts.teacher:
        data = parts.teacher.play()
    else:
        data = gather(settings, bound.spaces, parts.source, parts.pool, needs_rewards)
    if parts.is_judged_on_its_log and data.rows.reward.any():
        parts.logged_steps.update(Steps.of(data)._asdict())
    data = data.with_known_outcomes() if needs_rewards else data
    # Data does not hold the costs that limits need of each replayed step.
    is_replayed = isinstance(needs, Replay) and not settings.limits
    is_cloned = not (is_offline or (loaded and acts_as_saved(loaded, bound)))
    summary = f"Data: {len(data):,} steps in {counted(data.n_episodes, 'episode')}"
    if is_cloned:
        summary += "; the policy begins as its clone"
    if is_distilled(settings):
        summary += "; the teacher will also label the states that the policy visits"
    if is_replayed and not is_offline:
        summary += "; replay begins with it"
    weights = clone(settings, bound, data, weights) if is_cloned else weights
    scores = score_data(parts, data, weights if is_cloned else None)
    loop.start(weights, data if is_replayed else None)
    return "\n  ".join(filter(None, [f"{summary}.", *data.notes, scores]))
