"""What a user is told about settings that are misspelt, or come from another library."""

import re
import tomllib
from collections import OrderedDict
from importlib.resources import files

import pytest

import surefoot as sf
from surefoot.algorithms.registry import BUILT_IN
from surefoot.core.config.files import parse_assignments
from surefoot.core.config.merging import merge, nest
from surefoot.settings.resolving import resolve

HINTS = tomllib.loads((files("surefoot.core.config") / "hints.toml").read_text("utf-8"))


def refusal(*sources, algorithm="ppo"):
    with pytest.raises(sf.InputError) as raised:
        resolve(algorithm, None, sources)
    return str(raised.value)


@pytest.mark.parametrize(
    ("algorithm", "loose", "tidy"),
    [
        ("ppo", {"activation": "TANH"}, {"activation": "tanh"}),
        ("ppo", {"critic": {"activation": "LeakyReLU"}}, {"critic.activation": "leaky_relu"}),
        (
            "ppo",
            {"layers": [{"type": "LSTM", "size": 4}]},
            {"layers": [{"type": "lstm", "size": 4}]},
        ),
        ("ppo", {"log": {"to": ["WandB"]}, "ray": "Local"}, {"log.to": ["wandb"], "ray": "local"}),
        ("ppo", {"log.info": {"Cost": "SUM"}}, {"log.info": {"Cost": "sum"}}),
        (
            "ppo",
            {"device": "CPU", "eval.metric": "Length"},
            {"device": "cpu", "eval.metric": "length"},
        ),
        ("sac", {"ent_coef": "Auto", "backend": "GYMNASIUM"}, {"backend": "gymnasium"}),
        ("td3", {"noise": "Ornstein_Uhlenbeck"}, {"noise": "ornstein-uhlenbeck"}),
        (
            "dqn",
            {"epsilon": {"type": "Constant", "start": 1, "unit": "Episodes"}},
            {"epsilon": {"type": "constant", "start": 1, "unit": "episodes"}},
        ),
    ],
)
def test_a_named_choice_is_taken_in_any_case(algorithm, loose, tidy):
    loose, tidy = (resolve(algorithm, None, [given]).settings for given in (loose, tidy))
    assert loose.to_data() == tidy.to_data()


def test_all_mistakes_are_named_at_once_from_every_source_and_section():
    first = {"gama": 1, "algorithm": {"epocs": 1}, "eval": {"evry": 1}, "n_steps": 0}
    said = refusal(first, {"network.hiden": [1], "colour": 1})
    for key in ("'gama'", "'algorithm.epocs'", "'eval.evry'", "'network.hiden'", "'colour'"):
        assert f"Unknown setting {key}" in said
    assert "0 for algorithm.n_steps" in said


@pytest.mark.parametrize(
    ("algorithm", "source", "hint"),
    [
        ("ppo", {"n_timesteps": 1e6}, "Use `steps`"),
        ("ppo", {"algorithm": {"n_timesteps": 1e6}}, "Use `steps`"),
        ("ppo", {"normalize": True}, "`normalize_observations` and `scale_rewards`"),
        ("ppo", {"policy_kwargs": "dict(net_arch=[64])"}, "`network.hidden`"),
        ("ppo", {"network": {"net_arch": [64]}}, "`network.hidden`"),
        ("ppo", {"learning_rate": "lin_0.001"}, "{type: linear, start: 0.001, end: 0}"),
        ("ppo", {"clip_range": "lin_2e-1"}, "start: 2e-1"),
        ("ppo", {"learning_rate": lambda left: left}, "Give a schedule"),
        ("ppo", {"device": "cuda:1"}, "device: gpu:1"),
        ("ppo", {"CartPole-v1": {"n_envs": 8}}, "to the top level"),
        ("ppo", {"algorithm.n_envs": 8}, "'env.n_envs'"),
        ("sac", {"ent_coef": "auto_0.1"}, "`initial_temperature: 0.1`"),
        ("sac", {"train_freq": [1, "episode"]}, "plain number of env steps"),
        ("sac", {"gradient_steps": -1}, "the value of `train_freq`"),
        ("sac", {"target_entropy": "auto"}, "Leave it out"),
        ("dqn", {"exploration_fraction": 0.1}, "`epsilon: {start"),
        ("trpo", {"target_kl": 0.1}, "`max_kl`"),
        ("trpo", {"algorithm.vf_coef": 0.1}, "is for actor-critic, a2c, ppo, impala, not trpo"),
    ],
)
def test_another_librarys_setting_gets_our_equivalent(algorithm, source, hint):
    said = refusal(source, algorithm=algorithm)
    assert hint in said
    assert "\n" not in said
    assert "Did you mean" not in said or "n_envs" in said


@pytest.mark.parametrize(
    "source",
    [
        {"ent_coef": -1},
        {"ent_coef": [1]},
        {"wrappers": 64},
        {"layer_norm": "maybe"},
        {"log.info": {"cost": 1}},
        {"env.browser.size": [1, 2, 3]},
        {"learning_rate": {"start": "x", "end": 0}},
    ],
)
def test_a_message_has_none_of_pydantics_words(source):
    said = refusal(source, algorithm="sac")
    assert re.fullmatch(r"Bad value .* for [\w.]+: it must [^\n]*\.", said)
    assert not re.search("function-|literal|tuple|validation|Input|interpret", said)


def test_every_hint_names_settings_that_exist_and_examples_that_work():
    texts = [*HINTS["keys"].values(), *(entry["hint"] for entry in HINTS["values"])]
    quoted = {code for text in texts for code in re.findall("`(.*?)`", text)}
    assert len(quoted) > 40
    for code in quoted:
        code = code.replace("gpu\\1", "gpu").replace("\\1", "0.1")
        key, _, value = (f"learning_rate: {code}" if code[0] == "{" else code).partition(": ")
        source = parse_assignments([f"{key}={value or 'null'}"])
        assert any(_takes(name, source, bool(value)) for name in reversed(BUILT_IN)), code


def _takes(algorithm, source, with_value):
    try:
        resolve(algorithm, None, [source])
    except sf.InputError as error:
        return not with_value and "Unknown" not in str(error)
    return True


def test_an_envs_arguments_pass_through_as_the_same_objects():
    ordered, plain = OrderedDict(a=1), {"b": 2}
    given = {"env": {"kwargs": {"ordered": ordered, "plain": plain}}}
    nested = merge({"env": {"kwargs": {"ordered": {"z": 0}}}}, nest(given, ["env"], {}))
    assert nested["env"]["kwargs"]["ordered"] is ordered
    assert nested["env"]["kwargs"]["plain"] is plain
    added = nest(given | {"env.kwargs.plain.c": 3}, ["env"], {})
    assert (added["env"]["kwargs"]["plain"], plain) == ({"b": 2, "c": 3}, {"b": 2})
