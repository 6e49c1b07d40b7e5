"""Columns are matched by name, and their words by `data.labels`."""

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.core.config.files import parse_assignments
from surefoot.kit import Spaces
from surefoot.settings.data import DataSettings
from surefoot.settings.resolving import resolve
from tests.learning.datasets.reading import PAIR, log_of, read, saved

ONE, TWO = spaces.Box(0, 100, (1,)), spaces.Box(0, 100, (2,))


@pytest.mark.parametrize(
    "names",
    [
        ["stock", "demand.0", "demand.1"],
        ["Stock level", "demand_mon", "demand_tue"],
        ["on_hand", "demand_0", "demand_1"],
        ["stock", "monday", "tuesday"],
    ],
)
def test_a_dicts_entries_take_the_columns_that_bear_their_keys(names):
    entries = spaces.Dict({"stock": ONE, "demand": TWO})
    log = pd.DataFrame([[1, 2, 3, 1]], columns=[*names, "reward"])
    log[[f"act {name}" for name in names[:1]] + ["a demand 1", "a demand 2"]] = [[0, 50, 100]]
    data = read(log, Spaces(entries, entries), observation=names, action=log.columns[4:])
    assert data.rows.observation.reals.tolist() == [[2, 3, 1]]
    assert data.rows.action.reals.tolist() == [[0, 1, -1]]


def test_it_says_what_it_read_and_what_it_did_not():
    pair = Spaces(spaces.Dict({"a": ONE, "stock": ONE}), PAIR.action.space)
    log = log_of(2, stock=[5, 500], x=1, step=[0, 1])
    assert read(log, pair, observation=["stock", "x"]).notes == (
        "Read observation from x as a, stock; action from action; reward from reward; "
        "time from step.",
        "Not used: observation.",
        "50.0% of 'stock' lies outside the observation space's 0 to 100.",
    )


def test_a_log_that_is_wider_than_the_space_is_refused():
    log = {"observations": np.zeros((3, 2)), "actions": np.zeros(3), "rewards": np.zeros(3)}
    with pytest.raises(sf.InputError, match=r"it has 2 columns.* has 1 numbers"):
        read(log)


@pytest.mark.parametrize(("high", "meant"), [(1, 0.5), (np.inf, 0.5), (100, 50)])
def test_a_percentage_is_in_the_units_of_its_space(high, meant):
    pair = Spaces(spaces.Box(0, high, (1,)), PAIR.action.space)
    assert read(log_of(1, observation="50%"), pair).rows.observation.reals.item() == meant


WORDS = log_of(3, action=["large", "None", " small"])
FROM_ONE = Spaces(ONE, spaces.Discrete(3, start=1))


@pytest.mark.parametrize(
    "flag",
    [
        "data.labels=[none, small, large]",
        "data.labels=none,small,large",
        "data.labels={none: 1, small: 2, large: 3}",
        "data.labels={1: none, 2: small, 3: large}",
        "data.labels.action=[none, small, large]",
        "data.labels.action=none,small,large",
        "data.labels={Action: {large: 3, small: 2, none: 1}}",
    ],
)
def test_labels_map_words_in_each_form(flag, tmp_path):
    source = {"data.source": saved(WORDS, tmp_path)}
    settings = resolve("bc", None, [source, parse_assignments([flag])]).settings.data
    assert DataSettings.parse(settings.to_data()) == settings
    data = read(settings.source, FROM_ONE, labels=settings.labels)
    assert data.rows.action.choices[:, 0].tolist() == [2, 0, 1]


def test_each_column_has_its_own_labels_which_may_be_numbers():
    pair = Spaces(spaces.Discrete(2), spaces.Discrete(3))
    log = log_of(2, observation=["Sun", "Sat"], action=[20, 0])
    data = read(log, pair, labels={"observation": ["Sat", "Sun"], "action": [0, 10, 20]})
    assert data.rows.observation.symbols[:, 0].tolist() == [1, 0]
    assert data.rows.action.choices[:, 0].tolist() == [2, 0]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (None, "has the words large, None, small.*data.labels"),
        (["small", "large"], "row 1 has 'None'.*without a label are: None"),
        (["none", "small", "large", "huge"], "4 words for 'action', which takes 3"),
        ({"acton": ["none"]}, "no column 'acton'.*Did you mean 'action'"),
    ],
)
def test_words_without_labels_are_listed(labels, message):
    with pytest.raises(sf.InputError, match=message):
        read(WORDS, labels=labels)
