"""Pure-JAX twins of Gymnasium's classic control envs: the same spaces, dynamics and rewards.

Each state is one float32 vector, laid out like the `state` of Gymnasium's env.
"""

import inspect
import math
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator
from jax import Array

from surefoot.envs.compiled.protocol import JaxEnv, JaxStep

_GRAVITY = 9.8


def _symmetric_box(*high: float) -> spaces.Box:
    return spaces.Box(-np.array(high, np.float32), np.array(high, np.float32))


def _uniform(key: Array, low: list[float], high: list[float]) -> Array:
    return jax.random.uniform(key, (len(low),), jnp.float32, *np.array([low, high], np.float32))


def _wrap_angle(angle: Array) -> Array:
    """The same direction, between -π and π."""
    return angle - math.tau * jnp.round(angle / math.tau)


def _scalar(action: Any) -> Array:
    return jnp.asarray(action, jnp.float32).reshape(())


class CartPole(JaxEnv):
    """Balance a pole on a cart."""

    _TRACK, _TILT = 2.4, math.radians(12)
    _MASS, _POLE_MASS, _HALF_POLE = 1.1, 0.1, 0.5
    _PUSH, _SECONDS = 10.0, 0.02

    observation_space = _symmetric_box(2 * _TRACK, math.inf, 2 * _TILT, math.inf)
    action_space = spaces.Discrete(2)
    max_episode_steps = 500

    def reset(self, key: Array) -> JaxStep:
        state = _uniform(key, [-0.05] * 4, [0.05] * 4)
        return JaxStep(state, state)

    def step(self, state: Array, action: Any, key: Array) -> JaxStep:
        _, speed, tilt, spin = state
        sin, cos = jnp.sin(tilt), jnp.cos(tilt)
        pole_fraction = self._POLE_MASS / self._MASS
        push = (2 * _scalar(action) - 1) * (self._PUSH / self._MASS)
        drive = push + pole_fraction * self._HALF_POLE * spin**2 * sin
        spin_rate = (_GRAVITY * sin - drive * cos) / (
            self._HALF_POLE * (4 / 3 - pole_fraction * cos**2)
        )
        speed_rate = drive - pole_fraction * self._HALF_POLE * spin_rate * cos
        state = state + self._SECONDS * jnp.stack([speed, speed_rate, spin, spin_rate])
        fell = (jnp.abs(state[0]) > self._TRACK) | (jnp.abs(state[2]) > self._TILT)
        return JaxStep(state, state, jnp.float32(1), fell)


class Acrobot(JaxEnv):
    """Swing a two-link arm above a line by its elbow."""

    _MAX_SPINS = np.array([4 * math.pi, 9 * math.pi], np.float32)
    _SECONDS = 0.2

    observation_space = _symmetric_box(1, 1, 1, 1, *_MAX_SPINS)
    action_space = spaces.Discrete(3)
    max_episode_steps = 500

    def reset(self, key: Array) -> JaxStep:
        state = _uniform(key, [-0.1] * 4, [0.1] * 4)
        return JaxStep(state, self._observe(state))

    def step(self, state: Array, action: Any, key: Array) -> JaxStep:
        torque, h = _scalar(action) - 1, self._SECONDS
        # One step of the classic Runge-Kutta method.
        k1 = self._rates(state, torque)
        k2 = self._rates(state + h / 2 * k1, torque)
        k3 = self._rates(state + h / 2 * k2, torque)
        k4 = self._rates(state + h * k3, torque)
        state = state + h / 6 * (k1 + 2 * (k2 + k3) + k4)
        spins = jnp.clip(state[2:], -self._MAX_SPINS, self._MAX_SPINS)
        state = jnp.concatenate([_wrap_angle(state[:2]), spins])
        reached = jnp.cos(state[0]) + jnp.cos(state[0] + state[1]) < -1
        return JaxStep(state, self._observe(state), reached.astype(jnp.float32) - 1, reached)

    @staticmethod
    def _rates(state: Array, torque: Array) -> Array:
        """Solve M q'' = f, for links of unit mass, length and inertia, balanced at the middle."""
        shoulder, elbow, shoulder_spin, elbow_spin = state
        sin, cos = jnp.sin(elbow), jnp.cos(elbow)
        m11, m12, m22 = 3.5 + cos, 1.25 + cos / 2, 1.25
        forearm_weight = _GRAVITY / 2 * jnp.sin(shoulder + elbow)
        arm_weight = 1.5 * _GRAVITY * jnp.sin(shoulder) + forearm_weight
        f1 = sin * elbow_spin * (elbow_spin / 2 + shoulder_spin) - arm_weight
        f2 = torque - sin * shoulder_spin**2 / 2 - forearm_weight
        determinant = m11 * m22 - m12**2
        shoulder_rate = (m22 * f1 - m12 * f2) / determinant
        elbow_rate = (m11 * f2 - m12 * f1) / determinant
        return jnp.stack([shoulder_spin, elbow_spin, shoulder_rate, elbow_rate])

    @staticmethod
    def _observe(state: Array) -> Array:
        cos, sin = jnp.cos(state[:2]), jnp.sin(state[:2])
        return jnp.stack([cos[0], sin[0], cos[1], sin[1], state[2], state[3]])


class _Valley(JaxEnv):
    """A car too weak to drive straight up the hill on its right."""

    _LEFT, _RIGHT, _MAX_SPEED = -1.2, 0.6, 0.07

    observation_space = spaces.Box(
        np.array([_LEFT, -_MAX_SPEED], np.float32), np.array([_RIGHT, _MAX_SPEED], np.float32)
    )

    def reset(self, key: Array) -> JaxStep:
        state = _uniform(key, [-0.6, 0], [-0.4, 0])
        return JaxStep(state, state)

    def _drive(self, state: Array, thrust: Array, goal: float) -> tuple[Array, Array]:
        place, speed = state
        speed += thrust - 0.0025 * jnp.cos(3 * place)
        speed = jnp.clip(speed, -self._MAX_SPEED, self._MAX_SPEED)
        place = jnp.clip(place + speed, self._LEFT, self._RIGHT)
        speed = jnp.where(place <= self._LEFT, jnp.maximum(speed, 0), speed)
        return jnp.stack([place, speed]), (place >= goal) & (speed >= 0)


class MountainCar(_Valley):
    """Push left, right or not at all. Every step costs 1."""

    action_space = spaces.Discrete(3)
    max_episode_steps = 200

    def step(self, state: Array, action: Any, key: Array) -> JaxStep:
        state, reached = self._drive(state, 0.001 * (_scalar(action) - 1), goal=0.5)
        return JaxStep(state, state, jnp.float32(-1), reached)


class MountainCarContinuous(_Valley):
    """Push with any force. Force has a cost, and the goal pays 100."""

    action_space = _symmetric_box(1)
    max_episode_steps = 999

    def step(self, state: Array, action: Any, key: Array) -> JaxStep:
        force = _scalar(action)
        state, reached = self._drive(state, 0.0015 * jnp.clip(force, -1, 1), goal=0.45)
        return JaxStep(state, state, 100 * reached.astype(jnp.float32) - 0.1 * force**2, reached)


class Pendulum(JaxEnv):
    """Swing a rod up and hold it there."""

    _MAX_SPIN, _MAX_TORQUE, _SECONDS = 8.0, 2.0, 0.05

    observation_space = _symmetric_box(1, 1, _MAX_SPIN)
    action_space = _symmetric_box(_MAX_TORQUE)
    max_episode_steps = 200

    def reset(self, key: Array) -> JaxStep:
        state = _uniform(key, [-math.pi, -1], [math.pi, 1])
        return JaxStep(state, self._observe(state))

    def step(self, state: Array, action: Any, key: Array) -> JaxStep:
        angle, spin = state
        torque = jnp.clip(_scalar(action), -self._MAX_TORQUE, self._MAX_TORQUE)
        cost = _wrap_angle(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        # A rod of unit mass and length, under a gravity of 10.
        spin += self._SECONDS * (15 * jnp.sin(angle) + 3 * torque)
        spin = jnp.clip(spin, -self._MAX_SPIN, self._MAX_SPIN)
        state = jnp.stack([angle + self._SECONDS * spin, spin])
        return JaxStep(state, self._observe(state), -cost, jnp.bool_(False))

    @staticmethod
    def _observe(state: Array) -> Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])


TWINS: dict[str, JaxEnv] = {
    "CartPole-v1": CartPole(),
    "Acrobot-v1": Acrobot(),
    "MountainCar-v0": MountainCar(),
    "MountainCarContinuous-v0": MountainCarContinuous(),
    "Pendulum-v1": Pendulum(),
}


def twin_of(env_id: str) -> JaxEnv | None:
    """The twin of an id, unless the user has registered it anew, or patched its class."""
    if (twin := TWINS.get(env_id)) is None:
        return None
    spec = gym.spec(env_id)
    if spec.kwargs or spec.additional_wrappers or spec.max_episode_steps != twin.max_episode_steps:
        return None
    if not isinstance(spec.entry_point, str):
        return None
    cls = load_env_creator(spec.entry_point)
    methods = [own for own in vars(cls).values() if inspect.isfunction(own)]
    is_unpatched = all(own.__globals__["__name__"].startswith("gymnasium.") for own in methods)
    return twin if is_unpatched else None
