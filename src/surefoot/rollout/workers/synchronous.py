"""On-policy learning with workers, which wait for each update."""

from surefoot.rollout.workers.loop import WorkerLoop
from surefoot.rollout.workers.segments import side_by_side


class SynchronousLoop(WorkerLoop):
    """Learns from one segment of each worker, in their order, so timing never changes the bits."""

    def _workers_to_assign(self) -> list[int]:
        done = {delivery.worker for delivery in self._crew.deliveries}
        return [index for index in self._crew.idle() if index not in done]

    def _take_deliveries(self) -> bool:
        if len(self._crew.deliveries) < len(self._shares):
            return False
        deliveries = sorted(self._crew.deliveries, key=lambda delivery: delivery.worker)
        self._crew.deliveries = []
        segment = side_by_side([delivery.segment for delivery in deliveries])
        self._learn(segment, self._count(deliveries), {})
        self._version += 1
        return True
