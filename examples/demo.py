"""What `make demo` runs: train PPO on CartPole, and evaluate it."""

import time

import surefoot as sf

folder = f"runs/demo-{time.strftime('%Y%m%d-%H%M%S')}"
run = sf.train("ppo", "CartPole-v1", out=folder)
result = sf.evaluate(run.policy, episodes=20)
print(f"Mean reward over 20 episodes: {result.mean:.1f} of a possible 500.")
print(f"The learning curve is {folder}/curve.png")
