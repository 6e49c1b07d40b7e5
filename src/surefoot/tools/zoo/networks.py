"""A Zoo entry's `policy` and `policy_kwargs` as our `network` section."""

from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from surefoot.core.config.settings import parse_real
from surefoot.core.errors import InputError
from surefoot.envs.settings import EnvSettings
from surefoot.envs.source import EnvSource
from surefoot.tools.zoo.entries import ZooEntry

_ACTIVATIONS = {name: name.lower() for name in ("Tanh", "ReLU", "ELU", "GELU", "SiLU", "Sigmoid")}
_ACTIVATIONS["LeakyReLU"] = "leaky_relu"
_POLICIES = [f"{a}{b}Policy" for a in ("Mlp", "Cnn", "MultiInput") for b in ("", "Lstm")]
_ON_POLICY = ("ppo", "a2c", "trpo")
_AFTER_CONVOLUTIONS = 512


def network_settings(
    entry: ZooEntry, arguments: ZooEntry, algorithm: str, env: dict[str, Any], uses_gsde: bool
) -> dict[str, Any]:
    """The `network` section. It also tells `env` whether to read images as plain numbers."""
    if (policy := entry.take("policy")) not in _POLICIES:
        entry.lacks("policy", "Write your own as an sf.Network.")
    if (activation := _ACTIVATIONS.get(arguments.take("activation_fn"))) is None:
        arguments.lacks("activation_fn")
    if not arguments.take("ortho_init", True):
        arguments.lacks("ortho_init", "Weights always start orthogonal.")
    network: dict[str, Any] = {"activation": activation}
    actor, critic = _sizes(arguments.take("net_arch"))
    memory_size = arguments.take("lstm_hidden_size")
    critic_remembers = arguments.take("enable_critic_lstm")
    if policy.startswith("Cnn"):
        network |= _convolutions(arguments, algorithm, actor, critic, activation)
        if memory_size:
            network |= {"memory": "lstm", "memory_size": memory_size}
    elif memory_size:
        env["channels"] = "none"
        network["layers"] = _after_lstm(memory_size, True, actor, activation)
        layers = _after_lstm(memory_size, critic_remembers, critic, activation)
        network["critic"] = {"layers": layers}
    else:
        env["channels"] = "auto" if policy.startswith("MultiInput") else "none"
        network["hidden"] = actor
        if critic != actor:
            network["critic"] = {"hidden": critic}
    if uses_gsde or algorithm not in _ON_POLICY:  # Then these belong to gSDE, or do nothing.
        arguments.take("log_std_init")
        arguments.take("use_expln")
    else:
        theirs = parse_real(arguments.take("log_std_init"))
        network["log_std_init"] = theirs - _log_half_range(env, entry.notes)
    return network


def _sizes(architecture: Any) -> tuple[Any, Any]:
    if isinstance(architecture, list) and len(architecture) == 1:
        (first,) = architecture
        architecture = first if isinstance(first, dict) else architecture
    if isinstance(architecture, dict):
        return architecture.get("pi", []), architecture.get("vf", architecture.get("qf", []))
    return architecture, architecture


def _convolutions(
    arguments: ZooEntry, algorithm: str, actor: Any, critic: Any, activation: str | None
) -> dict[str, Any]:
    """Their convolutions end in one ReLU layer, which on-policy is all that is shared."""
    if "net_arch" not in arguments.own:
        actor = critic = [] if algorithm in (*_ON_POLICY, "dqn") else [256, 256]
    is_shared = algorithm in ("ppo", "a2c")
    if (actor or critic) and (is_shared or critic != actor or activation != "relu"):
        arguments.lacks("net_arch", "Its actor's layers serve the critic too, with ReLU.")
    if algorithm == "trpo":
        arguments.notes.append("Convolutions that actor and critic share: each has its own here.")
    hidden = [_AFTER_CONVOLUTIONS, *actor]
    return {"cnn": "nature", "hidden": hidden, "activation": "relu", "shared": is_shared or None}


def _after_lstm(
    size: int, remembers: bool, sizes: list[int], activation: str | None
) -> list[dict[str, Any]]:
    first = {"type": "lstm"} if remembers else {"type": "dense", "activation": "none"}
    dense = ({"type": "dense", "size": each, "activation": activation} for each in sizes)
    return [first | {"size": size}, *dense]


def _log_half_range(env: dict[str, Any], notes: list[str]) -> float:
    """Their noise is in the env's units, and ours in units of half an action's range."""
    try:
        bare = EnvSettings.parse({"id": env["id"], "kwargs": env["kwargs"]})
        with closing(EnvSource(bare).make()) as made:
            space = made.action_space
    except InputError as error:
        notes.append(f"log_std_init holds only for actions between -1 and 1. {error}")
        return 0.0
    if not (isinstance(space, gym.spaces.Box) and space.is_bounded()):
        return 0.0
    halves = (space.high.astype(float) - space.low) / 2
    logs = np.log(halves[halves > 0])
    if np.ptp(logs) > 1e-6:
        notes.append("log_std_init: the actions' ranges differ, so it is right only on average.")
    return round(float(logs.mean()), 6)
