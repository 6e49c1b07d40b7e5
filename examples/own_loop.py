"""Step the world yourself, and let an agent learn from it.

python examples/own_loop.py
"""

import gymnasium as gym

import surefoot as sf

STEPS = 20_000
env = gym.make("FrozenLake-v1", is_slippery=False)
agent = sf.Agent("q-learning", env.observation_space, env.action_space, seed=0, steps=STEPS)

obs, _ = env.reset(seed=0)
for _ in range(STEPS):
    obs, reward, terminated, truncated, _ = env.step(agent.act(obs))
    agent.observe(obs, reward, terminated, truncated)  # Before the reset: it needs the final obs.
    if terminated or truncated:
        obs, _ = env.reset()

print(f"Mean reward: {sf.evaluate(agent.policy, env, episodes=10).mean}")
