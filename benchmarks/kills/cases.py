"""The tiny runs that are killed. Between them they hold every kind of state that a run can have."""

from dataclasses import dataclass

CHECKPOINTS_PER_RUN = 48


@dataclass(frozen=True)
class Case:
    name: str
    algorithm: str
    env: str
    # The steps from one checkpoint to the next, in a run that is killed.
    interval: int
    # Values for `--set`, with spaces between them.
    settings: str

    def arguments(self, checkpoint_every: int) -> list[str]:
        """The arguments of `surefoot train`."""
        steps = CHECKPOINTS_PER_RUN * self.interval
        given = dict(setting.split("=") for setting in self.settings.split())
        settings = {"eval.every": 0, "checkpoint.every": checkpoint_every} | given
        flags = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
        return [self.algorithm, self.env, "--steps", str(steps), "--no-preset", *flags]


_COMPILED, _HOST = "backend=compiled hidden=[16]", "backend=gymnasium hidden=[16]"
_ROLLOUTS = "n_envs=2 n_steps=32"
_PPO = f"{_ROLLOUTS} n_epochs=2 batch_size=32 normalize_observations=true scale_rewards=true"
# The replay is small enough to wrap around.
_REPLAY = "learning_starts=100 buffer_size=500 batch_size=8 log.every=100"
_DQN = f"{_REPLAY} train_freq=4 target_update_interval=150"
_EVALUATED = "eval.every=1000 eval.episodes=2"
_ATARI = "BreakoutNoFrameskip-v4"
_SPREAD = "mpe2.simple_spread_v4:env"
_AGAINST_ITS_PAST = "agents.others=past agents.central_critic=true"

CASES = [
    Case("ppo-compiled", "ppo", "CartPole-v1", 128, f"{_COMPILED} {_PPO} {_EVALUATED}"),
    Case("dqn-prioritized", "dqn", "CartPole-v1", 70, f"{_HOST} {_DQN} prioritized=true n_envs=2"),
    Case("ppo-lstm", "ppo", "CartPole-v1", 64, f"{_HOST} {_PPO} memory=lstm {_EVALUATED}"),
    Case("ppo-workers", "ppo", "CartPole-v1", 64, f"{_HOST} {_PPO} workers=2 {_EVALUATED}"),
    Case("ppo-box2d", "ppo", "LunarLander-v3", 64, f"{_HOST} {_PPO}"),
    Case("trpo-mujoco", "trpo", "Hopper-v5", 64, f"{_HOST} {_ROLLOUTS} vf_epochs=1"),
    Case("a2c-compiled", "a2c", "Pendulum-v1", 128, f"{_COMPILED} {_ROLLOUTS}"),
    Case("reinforce-compiled", "reinforce", "CartPole-v1", 500, f"{_COMPILED} n_envs=2"),
    Case("pg-whole-episodes", "pg", "CartPole-v1", 500, f"{_HOST} n_envs=2"),
    Case("q-learning", "q-learning", "FrozenLake-v1", 500, "backend=gymnasium"),
    Case("dqn-compiled", "dqn", "CartPole-v1", 130, f"{_COMPILED} {_DQN} prioritized=true"),
    Case("dqn-lstm", "dqn", "CartPole-v1", 50, f"{_HOST} {_DQN} memory=lstm"),
    Case("sac-compiled", "sac", "Pendulum-v1", 50, f"{_COMPILED} {_REPLAY}"),
    Case("td3-mujoco", "td3", "Hopper-v5", 30, f"{_HOST} {_REPLAY}"),
    Case("ppo-agents", "ppo", _SPREAD, 128, f"{_HOST} {_PPO} {_AGAINST_ITS_PAST} {_EVALUATED}"),
    Case("dqn-atari", "dqn", _ATARI, 20, f"{_REPLAY} train_freq=32 target_update_interval=150"),
]
# One for each loop.
QUICK_CASES = CASES[:2]
