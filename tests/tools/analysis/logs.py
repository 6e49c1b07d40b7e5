"""Writing run folders without training."""

from pathlib import Path

import numpy as np

from surefoot.core.config.merging import merge
from surefoot.runs.atomic import write_json
from surefoot.runs.folder import RunFolder
from surefoot.runs.tensor_file import FORMAT, write_tree


def write_run(path, score=1.0, *, seed=0, rewards=(1, 2, 3, 4), name="ppo", on="A-v0", **settings):
    """A finished run of ten-step episodes. Its best evaluation, halfway, is `score + 100`."""
    folder, steps = RunFolder(path), 10 * len(rewards)
    folder.root.mkdir(parents=True)
    config = {"steps": steps, "seed": seed, "algorithm": {"name": name}, "env": {"id": on}}
    meta = {"format": FORMAT, "command": ["/bin/surefoot", "train"], "versions": {"jax": "0.10.2"}}
    write_json(folder.meta_file, meta)
    write_json(folder.config_file, merge(config, settings))
    episodes = (f"{10 * n},{n},{reward},10,{n / 2}\n" for n, reward in enumerate(rewards, 1))
    folder.table_file("episodes").write_text(
        "step,episode,reward,length,seconds\n" + "".join(episodes)
    )
    folder.table_file("updates").write_text(f"step,entropy\n{steps // 2},0.7\n{steps},0.3\n")
    folder.table_file("evals").write_text(
        "step,mean,median,std,min,max,episodes,cost\n"
        f"{steps // 2},{score + 100},0,0,0,0,10,0\n{steps},{score},0,0,0,0,10,{2 * score}\n"
    )
    write_tree(folder.policy_file, "policy", {"steps": steps, "weights": np.zeros(1)})
    write_tree(folder.best_file, "policy", {"steps": steps // 2, "weights": np.zeros(1)})
    return Path(path)


def write_group(path, scores, **options):
    """A run for each score, in `seed-N`."""
    for seed, score in enumerate(scores):
        write_run(path / f"seed-{seed}", score, seed=seed, **options)
    return path
