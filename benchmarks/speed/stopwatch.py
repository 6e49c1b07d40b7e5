"""Timing a short call the same way in every library. It needs only the standard library."""

import time
from collections.abc import Callable
from typing import Any

_WARM_UP_CALLS, _CALLS_A_ROUND, _SECONDS = 200, 200, 1.5


def calls_per_second(function: Callable[[Any], Any], argument: Any) -> float:
    for _ in range(_WARM_UP_CALLS):
        function(argument)
    calls, start = 0, time.perf_counter()
    while (seconds := time.perf_counter() - start) < _SECONDS:
        for _ in range(_CALLS_A_ROUND):
            function(argument)
        calls += _CALLS_A_ROUND
    return calls / seconds
