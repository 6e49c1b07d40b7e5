"""What a run says as it starts."""

from collections.abc import Sequence

from surefoot.algorithms.registry import algorithm_name
from surefoot.core.naming.classes import short_name
from surefoot.kit.networks.tables.wording import describe_tables
from surefoot.learning.compute.devices import CPU, first_gpu
from surefoot.rollout.progress import Progress
from surefoot.runs.folder import RunFolder
from surefoot.settings.schema import RunSettings
from surefoot.training.build import RunParts


def introduce(progress: Progress, parts: RunParts, folder: RunFolder | None, origin: str) -> None:
    """Say what is about to be trained, and how."""
    settings = parts.settings
    name, count = algorithm_name(type(settings.algorithm)), settings.env.n_envs
    if folder:
        progress.say(f"Run: {folder.path}")
    progress.say(
        f"Training {name} on {settings.env.id or 'your env'}; {origin}; device: {parts.device}"
    )
    if parts.bound.devices == CPU and first_gpu(settings.device):
        progress.say("device=auto leaves the GPU idle for this run. To take it, set device=gpu.")
    for team, bound in parts.bounds.items():
        if teams := settings.agents.policies:
            progress.say(f"The team {team} has a policy of its own: {', '.join(teams[team]):.200}")
        progress.say(bound.spaces.describe())
        if tables := describe_tables(bound.spaces, bound.setup.network):
            progress.say(tables)
    if settings.improve:
        rule = short_name(settings.improve)
        progress.say(f"The policy starts as the rule '{rule}', and learns to correct it.")
    if parts.loop.kind != "dataset":
        where = f"{settings.workers} workers" if settings.workers else f"the {parts.loop.kind} loop"
        if (n_workers := parts.loop.n_workers) and not settings.workers:
            where = f"{n_workers + 1} processes, with the same result as in one (workers=0)"
        if parts.loop.kind == "compiled" and parts.source.has_twin:
            where += ", on the env's compiled twin (backend=gymnasium trains on the real one)"
        progress.say(f"Stepping {count} {'envs' if count > 1 else 'env'} in {where}.")
    if mapping := parts.mapping:
        opponents = (
            f"; the others: {settings.agents.others or 'random'}" if mapping.opponents else ""
        )
        progress.say(f"The policy plays {mapping}{opponents}.")
        if mapping.is_competitive and (mapping.faces_its_past or not mapping.opponents):
            progress.say("Its reward against itself says nothing, so watch the evaluations.")


def describe_variants(settings: RunSettings, tuned: Sequence[str]) -> str:
    """What a preset changed, so that nobody takes the run for the textbook algorithm."""
    variants, numbers = [], []
    keys = [
        key for section in ("algorithm.", "network.") for key in tuned if key.startswith(section)
    ]
    for section, name in (key.split(".") for key in keys):
        own = getattr(settings, section)
        value, wording = getattr(own, name), getattr(own, "variant_names", {}).get(name)
        if value == type(own).model_fields[name].default:
            continue
        if wording or isinstance(value, bool | str):
            plain = {True: name, False: f"no {name}"}.get(value, f"{name}={value}")
            variants.append(wording.format(value) if wording else plain)
        else:
            numbers.append(name)
    parts = [", ".join(variants)] if variants else []
    if numbers:
        parts.append(f"tuned {', '.join(numbers)}")
    name = algorithm_name(type(settings.algorithm))
    return f"{name}: {'; '.join(parts)}" if parts else ""
