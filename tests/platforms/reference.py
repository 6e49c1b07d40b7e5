"""Store the runs that every machine must repeat: `python -m tests.platforms.reference`.

Run it after any change that is meant to alter rounding, random draws or what is stored.
"""

import hashlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

from safetensors.numpy import load_file

import surefoot as sf
from tests.support import read_csv, train

FOLDER = Path(__file__).with_name("reference_runs")
DIGESTS = FOLDER / "digests.json"
STEPS, MIDWAY = 384, 192
_DRIFT = "tests.platforms.drift:Drift"
_SHARED = {"hidden": [12, 12], "batch_size": 32, "max_episode_steps": 25, "log.every": 64}
_SCALED = {"normalize_observations": True, "scale_rewards": True}
_REPLAY = {"buffer_size": 128, "learning_starts": 32}
_COSINE = {"learning_rate": {"type": "cosine", "start": 0.01, "end": 0.001}}
RUNS = {
    "ppo": (_DRIFT, _SCALED | _COSINE | {"n_envs": 2, "n_steps": 32, "n_epochs": 2}),
    "dqn": (_DRIFT, _REPLAY | {"prioritized": True, "env.kwargs": {"is_discrete": True}}),
    "sac": ("Pendulum-v1", _REPLAY | {"backend": "compiled"}),
}


def start(name, folder, **more):
    env, settings = RUNS[name]
    train(name, env, STEPS, out=folder, **_SHARED | settings | more)


def digests(folder):
    """Of the policy's weights, and of each log's rows but for their times."""
    weights = load_file(folder / "policy.safetensors")
    parts = {"weights": b"".join(weights[name].tobytes() for name in sorted(weights))}
    for log in ("episodes", "updates"):
        rows = [row | {"seconds": 0} for row in read_csv(folder / f"{log}.csv")]
        parts[log] = json.dumps(rows).encode()
    return {name: hashlib.sha256(content).hexdigest()[:16] for name, content in parts.items()}


def main():
    sys.argv[0] = "reference.py"  # Each run records its command, which would hold a path.
    shutil.rmtree(FOLDER, ignore_errors=True)
    found = {}
    for name in RUNS:
        with tempfile.TemporaryDirectory() as scratch:
            run = Path(scratch, name)
            start(name, run, checkpoint={"keep": 1}, on_update=lambda step, _: step < MIDWAY)
            never_read = shutil.ignore_patterns("*.png", "*.svg", "*.csv", "events.*", ".lock")
            shutil.copytree(run, FOLDER / name, ignore=never_read)
            sf.resume(run, trust=True, progress=False)
            found[name] = digests(run)
    DIGESTS.write_text(json.dumps(found, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    main()
