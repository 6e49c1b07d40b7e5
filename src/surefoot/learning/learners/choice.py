"""Choosing the kind of learning for an algorithm."""

from functools import lru_cache

from surefoot.kit import Replay
from surefoot.learning.bound_algorithm import BoundAlgorithm
from surefoot.learning.learners.base import Learning
from surefoot.learning.learners.off_policy import OffPolicyLearning
from surefoot.learning.learners.on_policy import OnPolicyLearning


@lru_cache(maxsize=16)
def learning_for(
    bound: BoundAlgorithm, n_envs: int, envs_on_host: bool, capacity: int | None = None
) -> Learning:
    """The learning that the algorithm's `experience` asks for. Equal runs share one.

    `capacity` replaces the size of its replay.
    """
    if isinstance(bound.algorithm.experience(), Replay):
        return OffPolicyLearning(bound, n_envs, envs_on_host, capacity)
    return OnPolicyLearning(bound, n_envs)
