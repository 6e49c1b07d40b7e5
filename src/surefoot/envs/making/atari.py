"""Atari games with the standard preprocessing, one at a time or in ALE's own vector env."""

import re
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from surefoot.core.config.mistakes import suggest
from surefoot.core.errors import InputError, import_extra
from surefoot.envs.compatibility.reading import Transition
from surefoot.envs.settings import AtariSettings, EnvSettings
from surefoot.envs.wrappers.rewards import LIFE_LOST, PAID

_ID = re.compile(r"ale_py:[\w/-]+|ALE/[^:]+|\w+NoFrameskip(-v\d+)?")
# Long enough for a game to notice the button, even with sticky actions.
_FIRE_FRAMES = 4
_REPLACED_BY_SETTING = {
    "frameskip": "frame_skip",
    "max_num_frames_per_episode": "max_frames",
    "obs_type": "grey",
}
_SHARED_KWARGS = ("repeat_action_probability", "full_action_space")
_SINGLE_KWARGS = (
    *_SHARED_KWARGS,
    *("mode", "difficulty", "continuous", "continuous_action_threshold", "render_mode"),
    "max_episode_steps",
)
_NATIVE_KWARGS = (*_SHARED_KWARGS, "num_threads")


def is_atari(env_id: str) -> bool:
    """Whether `env_id` has the form of an Atari id. Nothing is imported."""
    return _ID.fullmatch(env_id) is not None


def is_preprocessed(env_id: str, settings: EnvSettings) -> bool:
    """Whether Surefoot preprocesses this game. With a short id, the user may do so instead."""
    if settings.atari.preprocess != "auto":
        return bool(settings.atari.preprocess)
    own_kwargs = settings.kwargs.keys() - {*_SINGLE_KWARGS, *_NATIVE_KWARGS}
    return is_atari(env_id) or not (settings.wrappers or own_kwargs)


def make_atari(env_id: str, settings: AtariSettings, kwargs: dict[str, Any]) -> gym.Env:
    """One preprocessed game."""
    spec = _find_game(env_id)
    _check_kwargs(kwargs, _SINGLE_KWARGS, "An Atari env")
    arguments = {key: value for key, value in kwargs.items() if key != "max_episode_steps"}
    # The RAM is the cheapest observation to ignore: screens are copied only when they are used.
    arguments |= {"frameskip": 1, "obs_type": "ram"}
    arguments["max_num_frames_per_episode"] = settings.max_frames
    try:
        game = gym.make(spec.id, disable_env_checker=True, **arguments)
    except (RuntimeError, TypeError, gym.error.Error) as error:
        raise InputError(f"Cannot make {env_id} with env.kwargs {kwargs}: {error}") from error
    env: gym.Env = AtariGame(game, settings)
    limit = kwargs.get("max_episode_steps")
    return gym.wrappers.TimeLimit(env, limit) if limit else env


def make_native_atari(
    env_id: str, settings: AtariSettings, kwargs: dict[str, Any], n_envs: int
) -> VectorEnv:
    """Preprocessed games on ALE's own threads. They reset on the step after an ending."""
    spec = _find_game(env_id)
    _check_kwargs(kwargs, _NATIVE_KWARGS, "With env.atari.native, an Atari env")
    if settings.max_pool and settings.frame_skip == 1:
        raise InputError(
            "ALE's vector env pools only within a step, so with env.atari.frame_skip=1 set "
            "env.atari.max_pool=false or env.atari.native=false."
        )
    ale_py = import_extra("ale_py", "atari", env_id)
    # ALE writes into its class's `metadata`, which it shares with every Gymnasium vector env.
    vector_class = type("AtariVectorEnv", (ale_py.AtariVectorEnv,), {"metadata": {}})
    try:
        games = vector_class(
            spec.kwargs["game"],
            n_envs,
            **{key: spec.kwargs[key] for key in _SHARED_KWARGS} | kwargs,
            autoreset_mode=AutoresetMode.NEXT_STEP,
            max_num_frames_per_episode=settings.max_frames,
            img_height=settings.screen_size,
            img_width=settings.screen_size,
            grayscale=settings.grey,
            stack_num=settings.frame_stack,
            frameskip=settings.frame_skip,
            maxpool=settings.max_pool,
            noop_max=settings.noop_max,
            use_fire_reset=settings.fire_on_reset,
            # ALE's versions of these three hide the whole game's score.
            episodic_life=False,
            life_loss_info=False,
            reward_clipping=False,
        )
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"ALE's vector env refuses these settings: {error}. Set env.atari.native=false."
        ) from error
    actions = games.ale.get_action_set()
    presses_fire = settings.fire_on_reset and ale_py.Action.FIRE in actions
    return NativeGames(games, settings, actions.index(ale_py.Action.FIRE) if presses_fire else None)


class AtariGame(gym.Wrapper):
    """The whole preprocessing in one wrapper, over an ALE env that skips no frames.

    An episode depends only on the actions and, at its reset, on the emulator and `np_random`.
    """

    def __init__(self, env: gym.Env, settings: AtariSettings) -> None:
        super().__init__(env)
        self._cv2 = import_extra("cv2", "atari", "Atari preprocessing")
        self._buttons = import_extra("ale_py", "atari", "Atari preprocessing").Action
        self._settings = settings
        self._ale = ale = env.get_wrapper_attr("ale")
        has_fire = self._buttons.FIRE in ale.getMinimalActionSet()
        self._presses_fire = settings.fire_on_reset and has_fire
        self._copy_screen = ale.getScreenGrayscale if settings.grey else ale.getScreenRGB
        colours = () if settings.grey else (3,)
        self._screen, self._screen_before = np.zeros((2, *ale.getScreenDims(), *colours), np.uint8)
        shape = (settings.frame_stack, settings.screen_size, settings.screen_size, *colours)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self._stack = np.zeros(shape, np.uint8)
        self._paid = 0.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        _, info = self.env.reset(seed=seed, options=options)
        noop_max = self._settings.noop_max
        noops = int(self.unwrapped.np_random.integers(1, noop_max + 1)) if noop_max else 0
        self._paid = self._hold(self._buttons.NOOP, noops)
        if self._presses_fire:
            self._paid += self._hold(self._buttons.FIRE, _FIRE_FRAMES)
        self._stack[:] = self._picture(pool=False)
        return self._stack.copy(), info | self._counters()

    def step(self, action: Any) -> Transition:
        settings, lives = self._settings, self._ale.lives()
        reward, pool = 0.0, False
        for frames_left in reversed(range(settings.frame_skip)):
            if frames_left == 0 and settings.max_pool:
                self._copy_screen(self._screen_before)
                pool = True
            _, paid, terminated, truncated, info = self.env.step(action)
            reward += float(paid)
            if terminated or truncated:
                break
        # Some games show no lives for a few frames before they end: that is one ending, not two.
        life_lost = 0 < info["lives"] < lives and not terminated
        if life_lost and self._presses_fire and not truncated:
            reward += self._hold(self._buttons.FIRE, _FIRE_FRAMES)
            terminated = self._ale.game_over(with_truncation=False)
            truncated, pool = self._ale.game_truncated(), False
            info |= self._counters()
        self._stack[:-1] = self._stack[1:]
        self._stack[-1] = self._picture(pool)
        self._paid += reward
        info[PAID], info[LIFE_LOST] = self._paid, life_lost and settings.life_loss_ends
        if settings.clip_rewards:
            reward = float((reward > 0) - (reward < 0))
        return self._stack.copy(), reward, terminated, truncated, info

    def _hold(self, button: Any, frames: int) -> float:
        return float(sum(self._ale.act(button) for _ in range(frames)))

    def _counters(self) -> dict[str, int]:
        return {
            "lives": self._ale.lives(),
            "episode_frame_number": self._ale.getEpisodeFrameNumber(),
            "frame_number": self._ale.getFrameNumber(),
        }

    def _picture(self, pool: bool) -> np.ndarray:
        self._copy_screen(self._screen)
        if pool:
            np.maximum(self._screen, self._screen_before, out=self._screen)
        side = self._settings.screen_size
        return self._cv2.resize(self._screen, (side, side), interpolation=self._cv2.INTER_AREA)


class NativeGames(VectorWrapper):
    """Clipping, `PAID` and `LIFE_LOST` over ALE's vector env.

    Its games all move together, so after a lost life FIRE takes the place of the next action.
    """

    def __init__(self, env: VectorEnv, settings: AtariSettings, fire: int | None) -> None:
        super().__init__(env)
        self._settings, self._fire = settings, fire
        self._paid = np.zeros(env.num_envs)
        self._lives = np.zeros(env.num_envs, np.int32)
        self._ended, self._life_lost = np.zeros((2, env.num_envs), bool)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        chosen = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        if seed is not None:
            # ALE takes one seed of 31 bits for each game that it resets.
            words = np.random.SeedSequence(seed).generate_state(self.num_envs)
            seed = (words >> 1).astype(np.int32)[chosen]
        observations, info = self.env.reset(seed=seed, options=options)
        self._paid = np.where(chosen, 0.0, self._paid)
        self._ended, self._life_lost = self._ended & ~chosen, self._life_lost & ~chosen
        self._lives = info["lives"].copy()
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        actions = np.asarray(actions, np.int64)
        if self._fire is not None:
            actions = np.where(self._life_lost, self._fire, actions)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        rewards, lives = rewards.astype(np.float64), info["lives"]
        self._paid = np.where(self._ended, 0.0, self._paid) + rewards
        self._life_lost = (lives > 0) & (lives < self._lives) & ~(terminated | self._ended)
        self._ended, self._lives = terminated | truncated, lives.copy()
        info[PAID], info[LIFE_LOST] = self._paid, self._life_lost & self._settings.life_loss_ends
        # Gymnasium marks which envs gave each key.
        info |= {f"_{key}": np.ones(self.num_envs, bool) for key in info}
        if self._settings.clip_rewards:
            rewards = np.sign(rewards)
        return observations, rewards, terminated, truncated, info


def _find_game(env_id: str) -> EnvSpec:
    import_extra("ale_py", "atari", f"The env {env_id}")
    name = env_id.removeprefix("ale_py:")
    games = {
        known: spec
        for known, spec in gym.registry.items()
        if str(spec.entry_point).startswith("ale_py")
    }
    if name not in games:
        raise InputError(f"There is no Atari env called '{name}'. {suggest(name, games)}")
    return games[name]


def _check_kwargs(kwargs: dict[str, Any], allowed: tuple[str, ...], subject: str) -> None:
    for key in kwargs:
        if key in _REPLACED_BY_SETTING:
            raise InputError(
                f"Atari preprocessing decides env.kwargs.{key}. Set env.atari."
                f"{_REPLACED_BY_SETTING[key]} instead, or for the bare game pass a factory or "
                "set env.atari.preprocess=false."
            )
        if key not in allowed:
            hint = "Set env.atari.native=false." if key in _SINGLE_KWARGS else suggest(key, allowed)
            raise InputError(f"{subject} takes no '{key}'. {hint}")
