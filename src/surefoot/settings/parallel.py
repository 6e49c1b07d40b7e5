"""The `parallel` section of a run's settings."""

from surefoot.core.config.settings import (
    Count,
    CountOrZero,
    NonNegative,
    Positive,
    Settings,
    setting,
)


class ParallelSettings(Settings):
    """How workers are run, and trials on Ray."""

    independent: bool = setting(
        False,
        "Each worker runs the policy for its own envs alone, with its own random draws. That saves "
        "arithmetic, but a synchronous run then depends on the number of workers.",
    )
    timeout: Positive = setting(
        120.0, "Seconds that one step of a worker's envs may take before it counts as hung."
    )
    start_timeout: Positive = setting(
        600.0, "Seconds that a worker may take to be placed, start and make its envs."
    )
    max_restarts: CountOrZero = setting(
        3, "Times in a row that one worker is replaced. Its next death ends the run."
    )
    forgive_after: Positive = setting(
        600.0, "Seconds of work after which a worker's earlier deaths no longer count."
    )
    max_lag: Count = setting(
        16, "Asynchronous: drop experience whose policy is over this many versions old."
    )
    segment_steps: Count = setting(
        32, "With replay: steps from each of its envs that a worker sends at a time."
    )
    exploration_spread: Positive = setting(
        2.0, "With replay: at N, workers explore from 1/N to N times as much."
    )
    ray_cpus: NonNegative = setting(
        1.0, "CPUs that each worker or trial reserves on a Ray cluster."
    )
