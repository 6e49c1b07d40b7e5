"""Choosing the kind of learning for an algorithm."""

from functools import lru_cache

from surefoot.kit import Replay
from surefoot.learning.bound_algorithm import BoundAlgorithm
from surefoot.learning.learner import Learning
from surefoot.learning.off_policy import OffPolicyLearning
from surefoot.learning.on_policy import OnPolicyLearning


@lru_cache(maxsize=16)
def learning_for(bound: BoundAlgorithm, n_envs: int, envs_on_host: bool) -> Learning:
    """The learning that the algorithm's `experience` asks for. Equal runs share one."""
    if isinstance(bound.algorithm.experience(), Replay):
        return OffPolicyLearning(bound, n_envs, envs_on_host)
    return OnPolicyLearning(bound, n_envs)
