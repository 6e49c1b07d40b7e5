"""The arithmetic that a workload cannot avoid: the matrix products of its networks."""

from dataclasses import dataclass
from itertools import pairwise

import gymnasium as gym

from benchmarks.speed.workloads import Workload

# The filters, kernel and stride of each convolution, and the dense layer after them.
_NATURE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_NATURE_UNITS = 512


@dataclass(frozen=True)
class Network:
    """The FLOPs of each layer for one input."""

    layers: tuple[int, ...]

    @property
    def forward(self) -> int:
        return sum(self.layers)

    @property
    def derivative(self) -> int:
        """Two products a layer, but one in the first: its input needs no derivative."""
        return 2 * self.forward - self.layers[0]

    @property
    def gradient(self) -> int:
        return self.forward + self.derivative


def dense(*widths: int) -> Network:
    return Network(tuple(2 * inputs * outputs for inputs, outputs in pairwise(widths)))


def nature_cnn(channels: int, side: int, outputs: int) -> Network:
    layers = []
    for filters, kernel, stride in _NATURE_CONVOLUTIONS:
        side = (side - kernel) // stride + 1
        layers.append(2 * side**2 * kernel**2 * channels * filters)
        channels = filters
    return Network((*layers, *dense(side**2 * channels, _NATURE_UNITS, outputs).layers))


def flops_per_step(workload: Workload, env: gym.Env) -> float:
    """The FLOPs of acting once, and of one step's share of the updates."""
    settings = workload.settings
    inputs, actions = env.observation_space.shape[0], gym.spaces.flatdim(env.action_space)
    if workload.is_atari:
        # The critic is one more output of the same network, and costs next to nothing.
        actor, critic = nature_cnn(*env.observation_space.shape[:2], actions), Network((0,))
    else:
        actor, critic = dense(inputs, *workload.hidden, actions), dense(inputs, *workload.hidden, 1)

    if workload.algorithm == "ppo":
        update = settings["n_epochs"] * (actor.gradient + critic.gradient)
        return actor.forward + critic.forward + update
    if workload.algorithm == "trpo":
        fisher_products = settings["cg_max_steps"] * 2 * actor.derivative
        line_search = actor.forward
        value_fit = settings["vf_epochs"] * critic.gradient
        update = actor.gradient + fisher_products + line_search + value_fit
        return actor.forward + critic.forward + update

    samples = settings["batch_size"] * settings["gradient_steps"] / settings["train_freq"]
    if workload.algorithm == "dqn":
        return actor.forward + samples * (actor.forward + actor.gradient)
    if workload.algorithm == "sac":
        actor = dense(inputs, *workload.hidden, 2 * actions)
        critic = dense(inputs + actions, *workload.hidden, 1)
        target = actor.forward + 2 * critic.forward
        # The actor's loss goes forward through both critics, and back to their inputs.
        improvement = actor.gradient + 2 * 2 * critic.forward
        return actor.forward + samples * (target + 2 * critic.gradient + improvement)
    raise ValueError(f"There is no count of FLOPs for {workload.algorithm}.")
