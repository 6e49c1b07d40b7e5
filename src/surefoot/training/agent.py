"""An agent for those who step the env themselves."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import gymnasium as gym

from surefoot.algorithms.dqn import DQN
from surefoot.algorithms.registry import is_offline
from surefoot.core.config.sources import Source, as_sources
from surefoot.core.errors import InputError
from surefoot.envs.compatibility.observations import Endings
from surefoot.envs.compatibility.values import read_flag, read_reward
from surefoot.envs.durations import read_duration
from surefoot.envs.episode_statistics import Finished
from surefoot.envs.pools.notices import text_notices
from surefoot.envs.spaces.sizing import as_setting
from surefoot.envs.spaces.writers import BadValueError
from surefoot.kit import QNetwork, QTable, Replay, Spaces
from surefoot.learning.bound_algorithm import bind
from surefoot.learning.compute.devices import find_devices, on_device
from surefoot.learning.datasets.recording import Recording
from surefoot.learning.guidance.choice import guidance_for
from surefoot.learning.placement import placed
from surefoot.policy.policy import NO_MASK, Policy, takes_mask
from surefoot.policy.trained import Trained
from surefoot.rollout.history import History
from surefoot.rollout.host.collector import Collector
from surefoot.rollout.host.table_loop import quickest_host_loop
from surefoot.runs.checkpoints import Snapshot
from surefoot.runs.folder import PathLike
from surefoot.runs.tensor_file import read_tree, write_tree
from surefoot.settings.combinations import check_step_time
from surefoot.settings.resolving import resolve
from surefoot.settings.schema import RunSettings
from surefoot.settings.stored import read_stored_settings

logger = logging.getLogger("surefoot")


class Agent:
    """An algorithm for an env that you step yourself.

    Call `act`, step your env, call `observe`, and repeat. It learns when that is due.
    `steps` is the length that whole-run schedules span; the agent itself never stops.
    """

    def __init__(
        self,
        algorithm: Any,
        observation_space: gym.Space,
        action_space: gym.Space,
        *,
        config: Source | Sequence[Source] = (),
        **settings: Any,
    ) -> None:
        # A preset's rates fall to 0 as a run ends, and an agent never does.
        sources = [*as_sources(config), settings]
        resolved = resolve(algorithm, None, sources, preset=False, env_is_object=True)
        run, chosen = resolved.settings, resolved.chosen.get("env", {})
        if run.workers or run.env.wrappers or ("n_envs" in chosen and run.env.n_envs != 1):
            raise InputError(
                "An Agent sees the one env that you step, so n_envs, workers and wrappers do not "
                "apply. Wrap the env yourself, or use sf.train."
            )
        if run.data.source or run.limits or run.hindsight or is_offline(run.algorithm):
            raise InputError(
                "data, limits, hindsight, bc and iql need sf.train, which takes a pair of spaces "
                "for an env that has no simulator. To fill an Agent's replay, call remember."
            )
        if run.improve:
            raise InputError(
                "improve needs sf.train, which judges the policy against the rule on episodes of "
                "its own. Give it your env."
            )
        if run.max_calls:
            raise InputError("You call an Agent's env yourself, so it cannot keep to max_calls.")
        if run.agents.are_given:
            raise InputError("An Agent is one agent. For several, give a PettingZoo env to train.")
        if isinstance(run.algorithm, DQN) and "loss" not in resolved.chosen.get("algorithm", {}):
            # As in the presets: on unscaled rewards, Huber's loss undervalues rare large ones.
            run = run.changed(algorithm={"loss": "squared"})
        check_step_time(run)
        if run.log.info.keys() - {run.env.step_time}:
            logger.warning("An Agent logs no info, so it leaves out the measures in log.info.")
        spaces = run.spaces(observation_space, action_space)
        for notice in text_notices(observation_space):
            logger.warning(notice)
        self._build(run.changed(env={"n_envs": 1, "max_rows": as_setting(spaces.max_rows)}), spaces)
        with self._on_device():
            self._loop.start(None)

    def _build(self, settings: RunSettings, spaces: Spaces) -> None:
        with on_device(find_devices(settings.device, settings.n_devices).first):
            guidance = guidance_for(settings)
            bound = bind(settings.algorithm, spaces, settings.network, settings.engine, guidance)
            self._bound = placed(bound, settings, is_compiled=False)
        self._device = self._bound.devices.first
        with self._on_device():
            self._settings = settings.changed(network=self._bound.setup.network)
            # It logs no info, and a measure that an episode lacks would be logged as 0.
            self._history = History(settings.changed(log={"info": {}}))
            loop = quickest_host_loop(self._bound)
            self._loop = loop(self._bound, None, settings.seed, self._history)
        self._endings = Endings(spaces.observation.space)
        self._awaits_result = False
        self._episode_reward, self._episode_length = 0.0, 0
        self._next_mask: Any = None

    def _on_device(self) -> AbstractContextManager[None]:
        return on_device(self._device)

    def act(self, obs: Any, mask: Any = None) -> Any:
        """The action to take, exploration included. `mask` defaults to the last `next_mask`."""
        if self._awaits_result:
            raise InputError(
                "act was called twice in a row. Call observe with the first action's result; "
                "to act without learning, use agent.policy.act."
            )
        mask = self._next_mask if mask is None else mask
        if mask is None and self._history.has_masks and takes_mask(self._bound.spaces):
            raise InputError(NO_MASK.format("mask"))
        try:
            self._loop.recorder.show(0, obs, mask, first=self._episode_length == 0)
        except BadValueError as error:
            raise InputError(f"{error} (at step {self.steps + 1}).") from None
        self._history.has_masks |= mask is not None
        with self._on_device():
            (action,) = self._loop.act()
        self._awaits_result = True
        return action

    def observe(
        self,
        next_obs: Any,
        reward: float,
        terminated: bool,
        truncated: bool = False,
        next_mask: Any = None,
        *,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        """Take the result of the last action. At an episode's end, give its final observation.

        The step's `info` is needed only with `env.step_time`.
        """
        if not self._awaits_result:
            raise InputError("observe was called with no action to go with it. Call act first.")
        try:
            reward, next_obs, terminated, truncated = self._read(
                reward, next_obs, terminated, truncated
            )
            if next_mask is None and not (terminated or truncated) and self._needs_next_mask:
                raise BadValueError(
                    "This agent acts under masks, and learns from the actions that are allowed "
                    "next. Pass their mask to observe, as next_mask="
                )
            recorder = self._loop.recorder
            if self._settings.env.step_time:
                assert isinstance(recorder, Collector)
                recorder.record_signals(0, [self._duration(info)])
            recorder.record(0, next_obs, next_mask, reward, terminated, truncated)
        except BadValueError as error:
            raise InputError(f"{error} (at step {self.steps + 1}).") from None
        self._awaits_result, self._next_mask, finished = False, None, []
        self._history.has_masks |= next_mask is not None
        self._episode_reward += reward
        self._episode_length += 1
        if terminated or truncated:
            finished.append(Finished(0, self._episode_reward, self._episode_length, {}))
            self._episode_reward, self._episode_length = 0.0, 0
        elif next_mask is not None and self._bound.spaces.action.options:
            masks = self._bound.spaces.action.masks
            self._next_mask = masks.flatten(next_mask).reshape(masks.shape)
        with self._on_device():
            self._loop.finish_step(1, finished)

    @property
    def _needs_next_mask(self) -> bool:
        """Without it, values would be bootstrapped from forbidden actions."""
        if not (self._history.has_masks and takes_mask(self._bound.spaces)):
            return False
        replays = isinstance(self._settings.algorithm.experience(), Replay)
        return replays or isinstance(self._bound.weight_shapes.policy, QNetwork | QTable)

    def remember(
        self,
        obs: Any,
        action: Any,
        reward: float,
        next_obs: Any,
        terminated: bool,
        truncated: bool = False,
        *,
        mask: Any = None,
        next_mask: Any = None,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        """Put a step that the agent did not take straight into its replay."""
        if not isinstance(self._settings.algorithm.experience(), Replay):
            raise InputError("remember needs an algorithm with replay, such as dqn or sac.")
        if self._awaits_result:
            raise InputError("remember cannot come between act and observe. Call observe first.")
        recording = Recording(self._bound.spaces, block_size=2)
        try:
            reward, next_obs, ends, is_cut = self._read(reward, next_obs, terminated, truncated)
            duration = self._duration(info)
            recording.begin(obs, mask)
            recording.add(action, reward, next_obs, next_mask, ends, ends or is_cut, duration)
        except BadValueError as error:
            raise InputError(f"{error} (in remember).") from None
        self._history.has_masks |= mask is not None
        with self._on_device():
            self._loop.remember(recording.finish())

    def _duration(self, info: Mapping[str, Any] | None) -> float:
        if (key := self._settings.env.step_time) is None:
            return 1.0
        if not isinstance(info, Mapping):
            raise BadValueError(f"env.step_time names '{key}', so pass the step's info, as info=")
        return read_duration(info, key)

    def _read(
        self, reward: Any, next_obs: Any, terminated: Any, truncated: Any
    ) -> tuple[float, Any, bool, bool]:
        terminated = read_flag(terminated, "terminated")
        truncated = read_flag(truncated, "truncated")
        if terminated or truncated:
            next_obs, terminated = self._endings.read(next_obs, terminated)
        return read_reward(reward), next_obs, terminated, truncated

    @property
    def policy(self) -> Policy:
        """A copy of the present policy, which acts without exploring or learning."""
        weights, has_masks = self._loop.weights(), self._history.has_masks
        return Policy(
            Trained(self._settings, self._bound, weights, self.steps, has_masks=has_masks)
        )

    @property
    def steps(self) -> int:
        """How many results it has observed."""
        return self._history.step

    @property
    def updates(self) -> int:
        """Gradient steps off-policy, and rollouts on-policy."""
        return self._history.updates

    @property
    def statistics(self) -> list[dict[str, Any]]:
        """The rows of statistics logged since it was made or loaded."""
        return list(self._history.tables["updates"])

    def save(self, path: PathLike) -> None:
        """Write all of its state to one file, at any point of an episode."""
        if not self._loop.is_sound:
            raise InputError("This agent's training has failed, so its state cannot be saved.")
        snapshot = self._loop.snapshot()
        tree = {
            "settings": self._settings.to_data(),
            "spaces": self._bound.spaces.to_data(),
            "history": self._history.snapshot(),
            "learner": snapshot.tree,
            "blocks": snapshot.blocks,
            "episode": [self._episode_reward, self._episode_length],
            "next_mask": self._next_mask,
            "awaits_result": self._awaits_result,
        }
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_tree(Path(path), "agent", tree)

    @classmethod
    def load(
        cls, path: PathLike, *, trust: bool = False, algorithm: Any = None, network: Any = None
    ) -> "Agent":
        """The agent that was saved, exactly. The keywords are as for `surefoot.load`."""
        tree = read_tree(Path(path), "agent")
        settings = read_stored_settings(
            tree["settings"], trust=trust, algorithm=algorithm, network=network
        )
        try:
            find_devices(settings.device, settings.n_devices)
        except InputError:
            lacking = settings.device if settings.n_devices == 1 else "room for its n_devices"
            logger.warning("This machine has no %s, so the agent goes on without.", lacking)
            settings = settings.changed(device="auto", n_devices=1)
        agent = cls.__new__(cls)
        agent._build(settings, Spaces.from_data(tree["spaces"]))
        agent._history.restore(tree["history"])
        agent._episode_reward, agent._episode_length = tree["episode"]
        agent._next_mask, agent._awaits_result = tree["next_mask"], tree["awaits_result"]
        with agent._on_device():
            agent._loop.restore(Snapshot(tree["learner"], tree["blocks"]))
            if agent._awaits_result:
                agent._loop.act()  # The same decision again, which `observe` completes.
        return agent
