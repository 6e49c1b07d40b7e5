"""What local processes and Ray actors have in common."""

from abc import ABC, abstractmethod


class Transport(ABC):
    """Starts workers, and carries at most one request at a time to each."""

    @abstractmethod
    def launch(self, index: int, is_replacement: bool) -> None:
        """Begin to start a worker. Requests may be sent at once."""

    @abstractmethod
    def send(self, index: int, request: bytes) -> None:
        """Send a request without waiting."""

    @abstractmethod
    def receive(self, seconds: float) -> list[tuple[int, bytes | None]]:
        """The replies so far, after waiting up to `seconds` for one. None: the worker is gone."""

    @abstractmethod
    def end(self, index: int) -> str:
        """Kill a worker and forget it. If it was gone already, gives how it went."""

    @abstractmethod
    def close(self) -> None:
        """Kill every worker, and whatever else was started for them."""
