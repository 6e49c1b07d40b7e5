"""Every kind of file, a DataFrame and a dict of arrays are read like the CSV."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.core.config import logs_in_memory
from surefoot.kit import Spaces
from surefoot.learning.datasets.transitions import NO_ROW
from tests.learning.datasets.reading import log_of, read
from tests.learning.datasets.test_from_table import assert_same_steps
from tests.support import train

PAIR = Spaces(spaces.Box(0, 20, (2,)), spaces.Box(0, 1, (1,)))
ARRAYS = {
    "observations": np.arange(12.0).reshape(6, 2) + 0.5,
    "actions": np.linspace(0, 1, 6)[:, None],
    "rewards": np.arange(6),
    "terminals": np.arange(6) % 3 == 2,
}
FRAME = pd.DataFrame(ARRAYS["observations"], columns=["obs_0", "obs_1"]).assign(
    action=ARRAYS["actions"], reward=ARRAYS["rewards"], done=ARRAYS["terminals"]
)
DAYS = pd.date_range("2024-01-01", periods=6)


@pytest.fixture
def expected(tmp_path):
    FRAME.to_csv(tmp_path / "plain.csv")
    data = read(tmp_path / "plain.csv", PAIR)
    assert data.rows.observation.reals.tolist() == ARRAYS["observations"].tolist()
    assert data.terminated.tolist() == ARRAYS["terminals"].tolist()
    return data


def to_workbook(file):
    with pd.ExcelWriter(file) as book:
        pd.DataFrame({"Read me": ["A step is a day."]}).to_excel(book, sheet_name="Notes")
        FRAME.assign(date=DAYS)[::-1].to_excel(book, sheet_name="Log", startrow=2, startcol=1)


@pytest.mark.parametrize(
    ("name", "needs", "write"),
    [
        ("log.tsv", "pandas", lambda file: FRAME.to_csv(file, sep="\t")),
        ("log.CSV.GZ", "pandas", lambda file: FRAME.to_csv(file, compression="gzip")),
        ("log.npz", "numpy", lambda file: np.savez(file, **ARRAYS, notes=np.array([{}]))),
        ("log.parquet", "pyarrow", FRAME.to_parquet),
        ("log.xlsx", "openpyxl", to_workbook),
    ],
)
def test_a_file_of_each_kind(name, needs, write, expected, tmp_path):
    pytest.importorskip(needs)
    write(file := tmp_path / name)
    assert_same_steps(read(file, PAIR), expected)
    file.write_bytes(file.read_bytes()[:20])
    with pytest.raises(sf.InputError, match=name):
        read(file, PAIR)


@pytest.mark.parametrize(
    "log",
    [
        FRAME,
        FRAME.convert_dtypes().set_index(DAYS)[::-1],
        pd.DataFrame({name: list(array) for name, array in ARRAYS.items()}),
        ARRAYS | {"metadata": {"seed": 1}, "bounds": np.zeros(2)},
        ARRAYS | {"next_observations": ARRAYS["observations"] + 2},
        ARRAYS | {"observations": np.arange(14).reshape(7, 2) + 0.5},
        {name: array.tolist() for name, array in ARRAYS.items()},
    ],
)
def test_a_log_in_memory(log, expected):
    data = read(log, PAIR)
    data.there[data.terminated] = NO_ROW  # Only some show what followed an end.
    assert_same_steps(data, expected)


def test_reading_leaves_the_users_arrays_alone():
    log = {
        "observation": np.float32([0, np.nan, 2]),
        "action": [0, 0, 0],
        "reward": np.ones(3, "f"),
    }
    read(log)
    assert np.isnan(log["observation"][1])


def test_arrays_of_unlike_lengths_are_refused():
    with pytest.raises(sf.InputError, match="'rewards' has 5 rows, and 'actions' has 6"):
        read(ARRAYS | {"rewards": np.zeros(5)}, PAIR)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (file := tmp_path / "log.parquet").touch()
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(sf.InputError, match=r"pip install .*\[tables\]"):
        read(file)


def test_a_run_stores_a_label_for_a_log_in_memory_and_does_not_keep_the_log(tmp_path):
    pair, log = (spaces.Box(0, 9, (1,)), spaces.Discrete(2)), log_of(8)
    held_by_other_tests = set(logs_in_memory._offered)
    train("bc", pair, 2, data=log, hidden=[2], out=tmp_path / "a")
    assert set(logs_in_memory._offered) <= held_by_other_tests
    assert sf.resume(tmp_path / "a", 4, env=pair, progress=False).steps == 4
    with pytest.raises(sf.InputError, match=r"data.source was '<DataFrame"):
        train("bc", pair, 4, data=log[1:], hidden=[2], out=tmp_path / "a", resume=True)

    (early := tmp_path / "b").mkdir()
    for name in ("config.json", "meta.json"):
        shutil.copy(tmp_path / "a" / name, early)
    with pytest.raises(sf.InputError, match="Give it again in Python, with data="):
        sf.resume(early, env=pair, progress=False)
    assert sf.resume(early, env=pair, data={"source": log.copy()}, progress=False).steps == 4
