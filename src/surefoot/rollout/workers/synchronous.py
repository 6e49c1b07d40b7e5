"""On-policy learning with workers, which wait for each update."""

from surefoot.rollout.workers.loop import WorkerLoop
from surefoot.rollout.workers.segments import side_by_side


class SynchronousLoop(WorkerLoop):
    """Learns from one segment of each worker, in their order, so timing never changes the bits."""

    def _workers_to_assign(self) -> list[int]:
        done = {rollout.worker for rollout in self._workers.rollouts}
        return [index for index in self._workers.idle() if index not in done]

    def _take_rollouts(self) -> bool:
        if len(self._workers.rollouts) < len(self._shards):
            return False
        rollouts = sorted(self._workers.rollouts, key=lambda rollout: rollout.worker)
        self._workers.rollouts = []
        segment = side_by_side([rollout.segment for rollout in rollouts])
        self._learn(segment, self._count(rollouts), {})
        self._version += 1
        return True
