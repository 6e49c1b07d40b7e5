"""Any registered env as a factory, so that only the general preset applies to it."""

import importlib

import gymnasium as gym


def make(name: str) -> gym.Env:
    if name.startswith("MinAtar/") and name not in gym.registry:
        importlib.import_module("minatar.gym").register_envs()
    return gym.make(f"minigrid:{name}" if name.startswith("MiniGrid") else name)
