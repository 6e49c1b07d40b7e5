"""Two values of a setting by three seeds, on all cores, ending in a figure with intervals.

python examples/grid.py        (stop it at any time: it goes on where it was)
"""

import surefoot as sf

runs = sf.sweep(
    "ppo",
    "CartPole-v1",
    steps=30_000,
    grid={"learning_rate": [3e-5, 1e-3]},
    seeds=range(3),
    out="runs/rates",
)
print(sf.compare(runs))
sf.plot(runs, out="runs/rates/curves.png")
