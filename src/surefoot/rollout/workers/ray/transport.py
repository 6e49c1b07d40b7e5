"""Workers as Ray actors. Placing them, reaching them and noticing their loss is left to Ray."""

import logging
from contextlib import ExitStack
from typing import Any

from surefoot.rollout.workers.output import Output
from surefoot.rollout.workers.ray.actor import WorkerActor
from surefoot.rollout.workers.ray.connection import connection, home_variables, import_ray
from surefoot.settings.schema import RunSettings

logger = logging.getLogger("surefoot")


class RayTransport:
    """Workers as actors, with a `LocalTransport`'s methods. Ray ends them if this process dies."""

    def __init__(self, settings: RunSettings, output: Output) -> None:
        self._ray, self._output, self._parallel = import_ray(), output, settings.parallel
        self._actors: dict[int, Any] = {}
        self._awaited: dict[int, Any] = {}
        self._losses: dict[int, str] = {}
        self._nodes: dict[int, str] = {}
        self._suspect_nodes: set[str] = set()  # Those on which a worker was lost.
        self._variables = home_variables(settings)
        with ExitStack() as stack:
            stack.enter_context(connection(settings, settings.workers or 1))
            self._actor_class = self._ray.remote(WorkerActor)
            wanted = (settings.workers or 1) * self._parallel.ray_cpus
            if (present := self._ray.cluster_resources().get("CPU", 0)) < wanted:
                logger.warning(
                    "The workers need %g CPUs and the Ray cluster has %g, so the run waits for it "
                    "to grow. If it will not, lower workers or parallel.ray_cpus.",
                    wanted,
                    present,
                )
            self._connection = stack.pop_all()

    def launch(self, index: int, is_replacement: bool) -> None:
        needs = self._replacement_needs() if is_replacement else {}
        options = {"num_cpus": self._parallel.ray_cpus, "scheduling_strategy": "SPREAD", **needs}
        # Ray's own restart would repeat the seed, so that is left off.
        self._actors[index] = self._actor_class.options(**options).remote(self._variables)

    def _replacement_needs(self) -> dict[str, Any]:
        """No CPU, since none may be free; and no node that may be dead without Ray knowing yet."""
        alive = {node["NodeID"]: node["Resources"] for node in self._ray.nodes() if node["Alive"]}
        without_cpus = {node for node, resources in alive.items() if not resources.get("CPU")}
        if not alive.keys() - without_cpus - self._suspect_nodes:
            self._suspect_nodes.clear()
        avoided = without_cpus | self._suspect_nodes
        if not avoided or avoided >= alive.keys():
            return {"num_cpus": 0}
        return {"num_cpus": 0, "label_selector": {"ray.io/node-id": f"!in({','.join(avoided)})"}}

    def send(self, index: int, request: bytes) -> None:
        self._awaited[index] = self._actors[index].answer.remote(request)

    def receive(self, seconds: float) -> list[tuple[int, bytes | None]]:
        workers = {reference: index for index, reference in self._awaited.items()}
        if not workers:
            return []
        self._ray.wait(list(workers), timeout=seconds)
        ready, _ = self._ray.wait(list(workers), num_returns=len(workers), timeout=0)
        return [(workers[reference], self._fetch(workers[reference])) for reference in ready]

    def _fetch(self, index: int) -> bytes | None:
        try:
            answer = self._ray.get(self._awaited.pop(index), timeout=self._parallel.timeout)
        except self._ray.exceptions.RayError as error:
            self._losses[index] = " ".join(str(error).split())
            if index in self._nodes:
                self._suspect_nodes.add(self._nodes.pop(index))
            return None
        reply, printed, self._nodes[index] = answer
        if printed:
            self._output.write(index, printed)
        return reply

    def end(self, index: int) -> str:
        self._awaited.pop(index, None)
        self._ray.kill(self._actors.pop(index))
        return f"was lost ({self._losses.pop(index, 'Ray gave no reason')})"

    def close(self) -> None:
        with self._connection:
            for index in list(self._actors):
                self.end(index)
