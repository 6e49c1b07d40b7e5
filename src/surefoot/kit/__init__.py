"""All that an algorithm is written with. The built-in ones use nothing else of Surefoot."""

from surefoot.core.config.schedules import Chance, Clock, Rate, Schedule
from surefoot.core.config.settings import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Positive,
    Real,
    setting,
)
from surefoot.envs.spaces.arrays import Action, Memory, Seen
from surefoot.envs.spaces.pair import Spaces
from surefoot.kit.algorithm import Algorithm, Decision, OffPolicyAlgorithm, State, Update
from surefoot.kit.batch import Batch
from surefoot.kit.epochs import run_epochs
from surefoot.kit.experience import Dataset, Episodes, Priorities, Replay, Rollouts
from surefoot.kit.exploration import (
    boltzmann,
    epsilon_greedy,
    refuse_unless_bounded,
    refuse_unless_discrete,
)
from surefoot.kit.freezing import on_frozen
from surefoot.kit.imagination import Imagination
from surefoot.kit.maths.arrays import Scalar, Statistics
from surefoot.kit.maths.atoms import atom_loss, atom_returns
from surefoot.kit.maths.distributions import Distribution, squashed_sample
from surefoot.kit.maths.looping import when
from surefoot.kit.maths.moments import explained_variance, huber, standardise
from surefoot.kit.maths.natural_gradient import conjugate_gradient, fisher_vector_product
from surefoot.kit.maths.quantiles import quantile_loss, quantile_returns
from surefoot.kit.maths.returns import (
    discounted_returns,
    generalised_advantages,
    n_step_returns,
    vtrace,
)
from surefoot.kit.networks.action_critics import ActionCritics
from surefoot.kit.networks.action_values import QNetwork, QTable
from surefoot.kit.networks.actor_critic import Actor, ActorCriticModel
from surefoot.kit.networks.continuous import ContinuousModel, QCritics
from surefoot.kit.networks.dynamics import Dynamics
from surefoot.kit.networks.layers.lengths import keep_lengths
from surefoot.kit.networks.model import Model, Outputs, Setup
from surefoot.kit.networks.proposals import corrected
from surefoot.kit.networks.torso import Torso
from surefoot.kit.neural import NeuralAlgorithm
from surefoot.kit.optimiser import Adam, soft_update
from surefoot.kit.values import (
    fit_critic,
    next_values,
    of_action,
    with_advantages,
    without_shared_luck,
)

__all__ = [
    "Action",
    "ActionCritics",
    "Actor",
    "ActorCriticModel",
    "Adam",
    "Algorithm",
    "Batch",
    "Chance",
    "Clock",
    "ContinuousModel",
    "Count",
    "CountOrZero",
    "Dataset",
    "Decision",
    "Distribution",
    "Dynamics",
    "Episodes",
    "Fraction",
    "Imagination",
    "Memory",
    "Model",
    "NeuralAlgorithm",
    "NonNegative",
    "OffPolicyAlgorithm",
    "Outputs",
    "Positive",
    "Priorities",
    "QCritics",
    "QNetwork",
    "QTable",
    "Rate",
    "Real",
    "Replay",
    "Rollouts",
    "Scalar",
    "Schedule",
    "Seen",
    "Setup",
    "Spaces",
    "State",
    "Statistics",
    "Torso",
    "Update",
    "atom_loss",
    "atom_returns",
    "boltzmann",
    "conjugate_gradient",
    "corrected",
    "discounted_returns",
    "epsilon_greedy",
    "explained_variance",
    "fisher_vector_product",
    "fit_critic",
    "generalised_advantages",
    "huber",
    "keep_lengths",
    "n_step_returns",
    "next_values",
    "of_action",
    "on_frozen",
    "quantile_loss",
    "quantile_returns",
    "refuse_unless_bounded",
    "refuse_unless_discrete",
    "run_epochs",
    "setting",
    "soft_update",
    "squashed_sample",
    "standardise",
    "vtrace",
    "when",
    "with_advantages",
    "without_shared_luck",
]
