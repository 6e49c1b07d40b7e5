"""How many runs can train at once."""

from surefoot.core.machine import total_memory, usable_cores
from surefoot.kit.networks.layers.feedforward import runs_on_cpu
from surefoot.learning.compute.devices import first_gpu
from surefoot.learning.learners.choice import learning_for
from surefoot.learning.learners.replay_capacity import replay_capacity_for
from surefoot.rollout.trials.ray.cluster import Cluster
from surefoot.rollout.workers.shipping import can_be_sent, pack
from surefoot.settings.schema import RunSettings
from surefoot.training.build import RunParts
from surefoot.training.launch import Launch
from surefoot.training.trials.cluster import cannot_leave

_PROCESS_BYTES = 10**9  # Python, JAX and its compiler.


def runs_at_once(
    settings: RunSettings,
    launch: Launch,
    given: object,
    replay_bytes: int = 0,
    cluster: Cluster | None = None,
) -> int:
    """As many such runs as the cores and the memory hold, if they can leave this process.

    `given` holds whatever else of the user's a run starts from, such as a class or a DataFrame.
    With a `cluster`, it is as many as that holds, and runs that cannot leave are refused.
    """
    is_watched = launch.render or any(vars(launch.callbacks).values())
    if cluster:
        if is_watched:
            raise cannot_leave("a callback or a window needs them in this process. Remove it")
        pack((launch, given))
        return cluster.make_room(_PROCESS_BYTES + replay_bytes)
    # Only within a run that has been built is it known that `auto` leaves a GPU idle.
    may_take_gpu = first_gpu(settings.device) and not runs_on_cpu()
    if is_watched or settings.ray or may_take_gpu or settings.n_devices > 1:
        return 1
    workers = settings.workers or 0
    by_cores = usable_cores() // max(workers, 1)
    by_memory = total_memory() // (_PROCESS_BYTES * (1 + workers) + replay_bytes)
    count = min(by_cores, by_memory)
    return count if count > 1 and can_be_sent(launch, given) else 1


def replay_bytes(parts: RunParts) -> int:
    """The most memory that a run's replay buffer will take."""
    settings, total = parts.settings, 0
    for bound in parts.bounds.values():
        learning = learning_for(bound, settings.env.n_envs, parts.loop.kind != "compiled")
        if replay := replay_capacity_for(learning, parts.history.totals[0], settings.hindsight):
            total += replay.most_bytes
    return total
