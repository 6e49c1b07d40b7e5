"""A Zoo entry's wrappers as ours. None that it names is imported."""

from typing import Any

from surefoot.core.config.mistakes import brief
from surefoot.envs.making.names import env_family
from surefoot.tools.zoo.entries import ZooEntry

_THEIRS = ("rl_zoo3.", "stable_baselines3.", "sb3_contrib.", "gymnasium.", "gym.")
# By their class: ours, and our name for each of its arguments.
_WRAPPERS = {
    "FrameSkip": ("repeat_action", {"skip": "times"}),
    "ActionRepeatWrapper": ("repeat_action", {"amount": "times"}),
    "ResizeObservation": ("resize", {"shape": "size"}),
    "YAMLCompatResizeObservation": ("resize", {"shape": "size"}),
    "GrayscaleObservation": ("grey", {"keep_dim": "keep_dim"}),
}
_ATARI = {
    **{name: name for name in ("noop_max", "frame_skip", "screen_size")},
    "terminal_on_life_loss": "life_loss_ends",
    "clip_reward": "clip_rewards",
}


def env_settings(entry: ZooEntry, env: str, n_envs: int) -> dict[str, Any]:
    """The `env` section."""
    settings = {"id": env, "n_envs": n_envs, "kwargs": entry.take("env_kwargs", {}), "wrappers": []}
    if env_family(env) == "atari":
        settings["atari"] = {"preprocess": False}
    listed = entry.take("env_wrapper", [])
    for wrapper in listed if isinstance(listed, list) else [listed]:
        if not (isinstance(wrapper, str) or (isinstance(wrapper, dict) and len(wrapper) == 1)):
            raise ValueError(f"{brief(wrapper)} in env_wrapper is no name with arguments")
        ((path, arguments),) = wrapper.items() if isinstance(wrapper, dict) else [(wrapper, None)]
        _add(settings, path, ZooEntry(arguments, {}, entry.notes, path))
    size = entry.take("frame_stack", 1)
    if settings.get("atari", {}).get("preprocess"):
        settings["atari"]["frame_stack"] = size
    elif size != 1:
        settings["wrappers"].append({"type": "frame_stack", "size": size})
    return settings


def _add(settings: dict[str, Any], path: str, arguments: ZooEntry) -> None:
    module, _, name = path.rpartition(".")
    is_known = path.startswith(_THEIRS)
    if is_known and name == "AtariWrapper" and "atari" in settings:
        settings["atari"] = {"preprocess": True, **_renamed(arguments, _ATARI)}
    elif is_known and name == "TimeLimit" and not settings["wrappers"]:
        settings |= _renamed(arguments, {"max_episode_steps": "max_episode_steps"})
    elif is_known and name in _WRAPPERS:
        ours, names = _WRAPPERS[name]
        settings["wrappers"].append({"type": ours, **_renamed(arguments, names)})
    elif path.startswith("gymnasium.wrappers."):
        settings["wrappers"].append({**arguments.own, "type": f"gymnasium.wrappers:{name}"})
    elif is_known:
        arguments.notes.append(f"env_wrapper: {path:.200}. It is left out.")
    else:
        settings["wrappers"].append({**arguments.own, "type": f"{module}:{name}"})
        arguments.notes.append(f"env_wrapper: {path:.200}. It is kept, so training will import it.")


def _renamed(arguments: ZooEntry, names: dict[str, str]) -> dict[str, Any]:
    found = {ours: arguments.take(theirs) for theirs, ours in names.items() if theirs in arguments}
    arguments.close()
    return found
