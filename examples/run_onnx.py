"""Play an exported policy with onnxruntime, NumPy and Gymnasium alone: no Surefoot, no JAX.

    surefoot export runs/cartpole --out policy.onnx
    python examples/run_onnx.py policy.onnx CartPole-v1

ENV is a Gymnasium id or file.py:Class. A policy that improves a rule needs --rule file.py:function.
This example serves plain spaces, with or without memory and masks;
docs/models/export.md names the inputs and outputs of Dict and Tuple spaces.
"""

import argparse
import os
import runpy

import gymnasium as gym
import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or onnxruntime reports its use to Microsoft.
import onnxruntime


def find(name):
    file, _, attribute = name.rpartition(":")
    return runpy.run_path(file)[attribute]


def make_env(name):
    return find(name)() if ".py:" in name else gym.make(name)


def play_episode(session, env, rule, seed):
    required = {port.name: port for port in session.get_inputs()}
    optional = {port.name for port in session.get_overridable_initializers()}
    outputs = [port.name for port in session.get_outputs()]
    dtype = np.float32 if env.observation_space.dtype.kind == "f" else env.observation_space.dtype

    feed = {}
    if "memory" in required:  # All zeros at an episode's start.
        feed["memory"] = np.zeros((1, required["memory"].shape[1]), np.float32)
    observation, info = env.reset(seed=seed)
    total, is_over = 0.0, False
    while not is_over:
        feed["obs"] = np.asarray([observation], dtype)  # A batch of one.
        if rule:
            actions = env.action_space
            proposal = np.reshape(rule(observation, info), (1, *actions.shape))
            feed["proposal"] = proposal.astype("f4" if actions.dtype.kind == "f" else actions.dtype)
        if "action_mask" in info and "mask" in {*required, *optional}:
            feed["mask"] = np.asarray([info["action_mask"]], bool)
        results = dict(zip(outputs, session.run(outputs, feed), strict=True))
        if "memory" in required:
            feed["memory"] = results["next_memory"]
        observation, reward, terminated, truncated, info = env.step(results["action"][0])
        total, is_over = total + float(reward), terminated or truncated
    return total


def main():
    parser = argparse.ArgumentParser(description="Play an exported policy.")
    parser.add_argument("model", help="a file from `surefoot export`")
    parser.add_argument("env", help="a Gymnasium id, or file.py:Class")
    parser.add_argument("--rule", type=find, help="the one that the policy improves")
    parser.add_argument("--episodes", type=int, default=10)
    arguments = parser.parse_args()

    session = onnxruntime.InferenceSession(arguments.model, providers=["CPUExecutionProvider"])
    with make_env(arguments.env) as env:
        seeds = range(arguments.episodes)
        returns = [play_episode(session, env, arguments.rule, seed) for seed in seeds]
    print(f"Mean reward over {len(returns)} episodes: {np.mean(returns):.6g}")


if __name__ == "__main__":
    main()
