"""Each parser, with valid inputs to start from. It must give a result or an `InputError`."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium import spaces

from surefoot.core.config.files import parse_assignments
from surefoot.core.naming.classes import absolute_name, find_class
from surefoot.envs.making.names import resolve_env_name
from surefoot.kit import Algorithm, Clock, Schedule, Spaces
from surefoot.learning.datasets.from_table import read_log
from surefoot.runs.folder import RunFolder
from surefoot.settings.data import DataSettings
from surefoot.settings.resolving import resolve
from surefoot.training.seeds.group import parse_seeds


class Target(NamedTuple):
    parse: Callable[[str], Any]
    samples: tuple[str, ...]
    is_yaml: bool = False


def _settings(source: Any) -> None:
    """What is accepted must be storable, and read back the same."""
    stored = json.dumps(resolve("dqn", None, [source]).settings.to_data())
    again = json.dumps(resolve(None, None, [json.loads(stored)]).settings.to_data())
    if again != stored:
        raise AssertionError("The stored settings read back as others.")


def _flag(text: str) -> None:
    _settings(parse_assignments([text]))


def _write(path: Path, text: str) -> Path:
    path.write_bytes(text.encode(errors="surrogateescape"))
    return path


def _file(suffix: str, text: str) -> None:
    _settings(_write(Path(f"settings.{suffix}"), text))


def _schedule(text: str) -> None:
    (given,) = parse_assignments([f"rate={text}"]).values()
    schedule = Schedule.parse(given)
    low, high = min(schedule.levels), max(schedule.levels)
    slack = 1e-9 * max(abs(low), abs(high))
    for step in (0, 7, 1000, 2**31):
        if not low - slack <= Clock(step, step, 1000).read(schedule) <= high + slack:
            raise AssertionError("The schedule leaves the range of its own values.")


def _class_name(text: str) -> None:
    find_class(absolute_name(text), Algorithm, "algorithm")


def _log(text: str) -> None:
    _write(Path("episodes.csv"), text)
    list(RunFolder(".").read_table("episodes"))


def _data(text: str) -> None:
    pair = Spaces(spaces.Box(-9, 9, (1,)), spaces.Discrete(2))
    read_log(DataSettings(source=_write(Path("data.csv"), text)), pair, True).with_known_outcomes()


_YAML = """\
steps: 1M  # A comment.
env: {id: CartPole-v1, kwargs: &a {size: [1, 2]}, wrappers: [{type: frame_stack, size: 2}]}
eval:
  env_kwargs: *a
algorithm:
  epsilon: {type: linear, start: 1, end: 0.1}
network:
  layers:
    - {type: dense, size: 8}
log: {info: {cost: sum}}
"""
_TOML = """\
steps = 1_000 # A comment.
network.hidden = [8, 8]
[env]
id = "CartPole-v1"
kwargs = { name = '''a.b''', size = 1.5 }
[algorithm.epsilon]
start = 1
end = 0.1
"""
_JSON = '{"seed": 1, "env": {"kwargs": {"a": [1, null]}}, "gamma": 0.9, "eval.every": "10k"}'
_FLAGS = (
    *("gamma=0.9", "hidden=[8, 8]", "env.kwargs.a={b: 1}", "device=gpu:0", "algorithm.name=dqn"),
    *("wrappers=[grey, {resize: {size: 4}}]", "network=nature", "log.to=[wandb]", "env=Taxi-v4"),
)
_SCHEDULES = (
    "{type: piecewise, points: [[0, 1], [10, 0.5]]}",
    "{type: exponential, start: 1, end: 1e-3, over: 1k, unit: episodes}",
    "{start: 3e-4, end: 0}",
)
# No module of these names exists, so no mangling of them imports anything.
_CLASS_NAMES = ("nofile_zq.py:Mine", "~/zq/nofile_zq.py:Outer.Inner", "zq_nopackage_zq.inner:Mine")
_LOG = "step,episode,reward,length,seconds\n10,1,0.5,10,0.1\n25,2,-1e-3,15,0.2\n30,3,,5,0.3\n"
_DATA = (
    "episode,step,observation,action,reward,terminated\n0,0,.5,1,-2,0\n0,1,3,0,1e3,1\n0,2,4,,,\n"
)
_DATED = (
    "Orders\ndate;time;store;obs;next_obs;action;reward;done\n02/01/24;9:00;a;2;3;no;1.250;ja\n"
    '01/01/24;9:30;a;1,5;2;yes;$980;\n01/01/24;9:00;"b";-;1;0;(5);0\nTotal;;;3,5;6;1;2.225;\n'
)

TARGETS = {
    "set": Target(_flag, _FLAGS, is_yaml=True),
    "yaml": Target(partial(_file, "yaml"), (_YAML,), is_yaml=True),
    "toml": Target(partial(_file, "toml"), (_TOML,)),
    "json": Target(partial(_file, "json"), (_JSON,)),
    "schedules": Target(_schedule, _SCHEDULES, is_yaml=True),
    "counts": Target(lambda text: _settings({"steps": text}), ("1_000", "2.5e3", "1M", "10k")),
    "durations": Target(
        lambda text: resolve("ppo", None, [{"max_seconds": text}]), ("90", "2m", "1.5h", "1e3 s")
    ),
    "rules": Target(
        lambda text: resolve("ppo", None, [{"baseline": text}]), ("random", "rules.py:order")
    ),
    "seeds": Target(parse_seeds, ("0-9", "1, 4,7-9")),
    "env-names": Target(resolve_env_name, ("Hopper", "gymnax/Catch", "a/b.py:make", "pkg:Id-v0")),
    "class-names": Target(_class_name, _CLASS_NAMES),
    "logs": Target(_log, (_LOG, _LOG.replace(",", ";").replace("\n", "\r\n"))),
    "data": Target(_data, (_DATA, _DATA.replace(",", ";").replace(".", ","), _DATED)),
}
