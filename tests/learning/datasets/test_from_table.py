"""A log gives the same steps however it was saved, or a message that names the cause."""

import re

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import surefoot as sf
from surefoot.core.tables.sheet import LARGEST_FILE
from surefoot.envs.settings import EnvSettings
from surefoot.envs.source import EnvSource
from surefoot.kit import Spaces
from surefoot.learning.datasets.from_table import read_log
from surefoot.learning.datasets.transitions import NO_ROW
from surefoot.settings.data import DataSettings
from surefoot.settings.resolving import resolve
from surefoot.training.data.gathering import gather
from tests.algorithms.test_matrix import SPACES, Strict

PAIR = Spaces(spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(0, 10, (1,)))
COLUMNS = {"observation": ["level", "price"], "action": "order", "reward": "profit"}
CLEAN = """\
week,level,price,order,profit
a,1.5,1200.25,0,-0.5
a,2.5,7,10,1
a,3.5,8,5,2
b,4.5,9,2.5,3
b,5.5,10,5,4
"""


def read(tmp_path, content, pair=PAIR, needs_rewards=True, **columns):
    file = tmp_path / "log.csv"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    columns = COLUMNS | {"episode": "week"} | columns if pair is PAIR else columns
    return read_log(DataSettings(source=file, **columns), pair, needs_rewards)


def steps(data):
    """Each step's observation, action, reward, next observation and flags."""
    rows = data.rows
    return [
        *(x[data.here] for x in jax.tree.leaves((rows.observation, rows.mask, rows.action))),
        rows.reward[data.here],
        *(x[data.there[data.there != NO_ROW]] for x in jax.tree.leaves(rows.observation)),
        *(data.first, data.terminated, data.truncated),
    ]


def assert_same_steps(first, second):
    for ours, theirs in zip(steps(first), steps(second), strict=True):
        assert_allclose(ours, theirs, atol=1e-6)


def test_a_log_with_no_endings_is_cut_and_loses_each_episodes_last_step(tmp_path):
    whole = read(tmp_path, CLEAN)
    assert (len(whole), whole.n_episodes) == (5, 2)
    data = whole.with_known_outcomes()
    reals = data.rows.observation.reals
    assert_array_equal(reals[data.here], [[1.5, 1200.25], [2.5, 7], [4.5, 9]])
    assert_array_equal(reals[data.there, 0], [2.5, 3.5, 5.5])
    assert_array_equal(data.rows.action.reals[data.here, 0], [-1, 1, -0.5])
    assert_array_equal(data.rows.reward[data.here], [-0.5, 1, 3])
    assert data.truncated.tolist() == [False, True, True]
    assert not data.terminated.any()


def test_an_end_flag_needs_no_final_observation_and_no_episode_column(tmp_path):
    flags = ["terminated", "", "no", "TRUE", "0", "1"]
    text = "".join(f"{row},{flag}\n" for row, flag in zip(CLEAN.split(), flags, strict=True))
    data = read(tmp_path, text, episode=None).with_known_outcomes()
    assert data.terminated.tolist() == [False, False, True, False, True]
    assert data.first.tolist() == [True, False, False, True, False]


def _interleaved(text):
    lines = text.splitlines(keepends=True)
    return "".join(lines[number] for number in (0, 1, 4, 2, 5, 3))


GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "grouped thousands": GERMAN.replace("1200", "1.200"),
    "quoted thousands": CLEAN.replace("1200.25", '"1,200.25"'),
    "a title": "Orders, by week\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\na,2", "\n\n,,,,\na,2") + "\n\n",
    "another case": CLEAN.replace("level", " Level").replace("order", "ORDER"),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "an index and notes": "".join(
        f"{n or ''},{row},né\n" for n, row in enumerate(CLEAN.split())
    ).encode("cp1252"),
    "interleaved episodes": _interleaved(CLEAN),
    "cp1251": _interleaved(CLEAN)
    .replace("\na", "\nМосква")
    .replace("\nb", "\nКазань")
    .encode("cp1251"),
    "cp1252": _interleaved(CLEAN)
    .replace("\na", "\nMüller")
    .replace("\nb", "\nMöller")
    .encode("cp1252"),
    "a name in two cases": CLEAN.replace("a,2.5", "A ,2.5"),
    "a name that reads as a blank": CLEAN.replace("\na", "\nNA"),
    "merged cells": re.sub("[ab],([235])", r",\1", CLEAN),
    "a separator line": "sep=;\n" + GERMAN,
    "units": CLEAN.replace("profit\n", "profit\n,m3,EUR,boxes,EUR\n"),
    "totals": CLEAN + "Total,17.5,1234.25,22.5,9.5\nExported by the till\n",
    "totals with no label": CLEAN + "b,17.5,1234.25,22.5,9.5\n",
    "subtotals": CLEAN.replace("b,4", "a Total,7.5,1215.25,15,2.5\nb,4"),
    "currency": CLEAN.replace("1200.25", '"$1,200.25"').replace("-0.5", "($0.50)"),
    "percentages": CLEAN.replace(",7,", ",700%,")
    .replace("1200.25", "120025%")
    .replace(",8,", ",800%,")
    .replace(",9,", ",900%,")
    .replace("5.5,10", "5.5,1000 %"),
    "a note of two lines": CLEAN.replace("profit", "profit,note").replace(
        "-0.5", '-0.5,"late,\ncold"'
    ),
    "a NUL in a name": CLEAN.replace("\na", "\nx\0a").replace("\nb", "\nx\0b"),
    "zeros from a power cut": CLEAN + "\0" * 500,
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "pounds in cp1252": CLEAN.replace("1200", "£1200").encode("cp1252"),
    "an accent far down": (CLEAN + "\n" * 2**20 + "Exporté par la caisse\n").encode("cp1252"),
    "all in one column": "".join(f'"{row}"\n' for row in CLEAN.split()),
    "a note beside a row": CLEAN.replace("-0.5", "-0.5,late"),
    "a currency's code": CLEAN.replace("1200.25", "1200.25 EUR").replace(",7,", ",EUR 7,"),
    "zero as accountants show it": CLEAN.replace(",0,", ", $ -   ,"),
    "units in the header": CLEAN.replace("profit", "Profit (EUR)"),
    "averages": CLEAN + "Average,3.5,246.85,4.5,1.9\n",
    "numpy's": "# " + CLEAN.replace(",", " "),
}


@pytest.mark.parametrize("how", SAVED)
def test_it_reads_as_a_clean_file_does(how, tmp_path):
    clean = read(tmp_path, CLEAN).with_known_outcomes()
    assert_same_steps(read(tmp_path, SAVED[how]).with_known_outcomes(), clean)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("3.5", "low"), "row 4 has 'low' under 'level', which is not a number"),
        ("Title\n\n" + CLEAN.replace("3.5", "x"), "row 6 has 'x' under 'level'"),
        (CLEAN.replace(",10,1", ",11,1"), "row 3 has 11 under 'order', which is outside"),
        (CLEAN + "b,,1,1,1\n" * 11, "11 of its 16 rows have a gap.*row 7, .*under 'level'"),
        (
            CLEAN.replace("profit", "profit,note")
            .replace("-0.5", '-0.5,"rush')
            .replace(",3\n", ',3,12" tray\n'),
            "row 2 has a stray quote",
        ),
        (CLEAN.replace("\nb,4", '\n"b,4'), "row 5 has a stray quote"),
        (CLEAN.replace(",7,", ",$7,").replace(",8,", ",€8,"), "'price' mixes \\$ and €"),
        (CLEAN.replace("3.5", "1e39"), "row 4 has 1e.39 under 'level', where a finite"),
        (CLEAN.replace("3.5", "3,5"), "row 4 has more cells than the header"),
        (CLEAN + CLEAN, "row 7 .* repeats the header"),
        (CLEAN.replace("price", "prize"), "no column 'price'.*prize"),
        (CLEAN.replace("profit", "profit,level"), "two columns called 'level'"),
        (GERMAN.replace("3,5", "3.5"), "mixes decimal commas and points"),
        ("week;level;price;order;profit\na;1,500;1;1;1\n", "decimals or thousands.*data.decimal"),
        (CLEAN.split()[0], "no rows"),
        (b"PK\x03\x04\0\0" * 9, "is no text"),
    ],
)
def test_a_fault_is_named_by_its_row_and_column(content, message, tmp_path):
    with pytest.raises(sf.InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(("mark", "level"), [(",", 1.5), (".", 1500)])
def test_the_decimal_mark_can_be_given(mark, level, tmp_path):
    data = read(tmp_path, "week;level;price;order;profit\na;1,500;1;1;1\n", decimal=mark)
    assert data.rows.observation.reals[0, 0] == level


@pytest.mark.parametrize(
    ("levels", "price", "meant"),
    [
        (["980", "1.250"], "4", [980, 1250]),
        (["980", "1,250"], "4", [980, 1250]),
        (["2", "1.251"], "4,25", [2, 1251]),
        (["2", "1.251"], "4.25", [2, 1.251]),
        (["0.125", "1.250"], "4", [0.125, 1.25]),
        (["1.250.000", "1.250"], "4", [1_250_000, 1250]),
        (["980"] * 300 + ["1.000"], "4", [980] * 300 + [1000]),
        (["2", "1.251"], "4", None),
        (["980", "1.250"], "4.25", None),
    ],
)
def test_a_mark_for_thousands_is_told_from_a_decimal_one(levels, price, meant, tmp_path):
    text = "week;level;price;order;profit\n" + "".join(f"a;{own};{price};1;1\n" for own in levels)
    if meant:
        assert_allclose(read(tmp_path, text).rows.observation.reals[:, 0], meant)
    else:
        with pytest.raises(sf.InputError, match=r"row 3 has '1.25.' under 'level'.*data.decimal"):
            read(tmp_path, text)


@pytest.mark.parametrize(("last", "meant"), [("7.25", 7.25), ("$1,250.50", 1250.5)])
def test_a_long_log_may_change_its_spelling_far_down(last, meant, tmp_path):
    text = CLEAN + "b,0.5,2.5,1,1\n" * 40_000 + f'c,"{last}",2.5,1,1\n'
    data = read(tmp_path, text)
    assert (len(data), data.n_episodes) == (40_006, 3)
    assert data.rows.observation.reals[[0, -2, -1], 0].tolist() == [1.5, 0.5, meant]
    with pytest.raises(sf.InputError, match="row 40008 has more cells than the header"):
        read(tmp_path, text + "c,1,5,2,5,1,1\n")


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (file := tmp_path / "log.csv").open("wb") as hole:
        hole.truncate(LARGEST_FILE + 1)
    with pytest.raises(sf.InputError, match="the limit is 4 GiB"):
        read_log(DataSettings(source=file, **COLUMNS), PAIR, True)


def test_cloning_needs_no_rewards_and_a_forbidden_action_is_refused(tmp_path):
    pair = Spaces(spaces.Discrete(3, start=1), spaces.Discrete(2, start=-1))
    text = "observation,action,action_mask.0,action_mask.1\n3,-1,1,0\n1,0,1,1\n"
    data = read(tmp_path, text, pair, needs_rewards=False)
    assert data.rows.observation.symbols.tolist() == [[2], [0]]
    assert data.rows.action.choices.tolist() == [[0], [1]]
    with pytest.raises(sf.InputError, match="no column 'reward'"):
        read(tmp_path, text, pair)
    with pytest.raises(sf.InputError, match="row 2 has an action that its mask forbids"):
        read(tmp_path, text.replace("3,-1", "3,0"), pair, needs_rewards=False)


def test_no_step_of_a_log_that_is_all_words_is_taken_for_a_note(tmp_path):
    pair = Spaces(spaces.Discrete(2), spaces.Discrete(2))
    text = "episode,observation,action\n" + "S1,dry,wait\nS1,wet,go\n" * 10
    labels = {"observation": ["dry", "wet"], "action": ["wait", "go"]}
    data = read(tmp_path, text, pair, needs_rewards=False, labels=labels)
    assert data.rows.action.choices[data.here, 0].tolist() == [0, 1] * 10


def played(make_env, seed):
    """Random play as `data` records it, and the seed of its first episode."""
    settings = resolve("iql", None, [{"data": {"source": "random", "episodes": 1}, "seed": seed}])
    env = make_env()
    pair = Spaces(env.observation_space, env.action_space)
    return gather(settings.settings, pair, EnvSource(EnvSettings(), make_env), None, True), pair


@pytest.mark.parametrize("mask", ["none", "info", "observation"])
@pytest.mark.parametrize("space", SPACES)
def test_a_trace_reads_back_as_what_was_played(space, mask, tmp_path, monkeypatch):
    monkeypatch.setattr("surefoot.training.data.gathering.derive_seed", lambda *_: 0)
    monkeypatch.setattr("surefoot.policy.evaluation.scorer.derive_seed", lambda *_: 0)
    for observation, action in SPACES[space]:
        has_choices = Spaces(observation, action).action.options

        def make_env(pair=(observation, action), mask=mask if has_choices else "none"):
            return Strict(*pair, mask)

        data, pair = played(make_env, 0)
        sf.evaluate("random", make_env, 1, trace=tmp_path / "steps.csv")
        assert_same_steps(read_log(DataSettings(source=tmp_path / "steps.csv"), pair, True), data)


def test_a_sorted_trace_is_put_back_in_order(tmp_path):
    env = gym.make("CartPole-v1")
    pair, file = Spaces(env.observation_space, env.action_space), tmp_path / "steps.csv"
    sf.evaluate("random", env, 1, trace=file)
    header, *rows = file.read_text().splitlines()
    assert_same_steps(
        read(tmp_path, "\n".join([header, *reversed(rows)]), pair),
        read(tmp_path, "\n".join([header, *rows]), pair),
    )
