"""Recurrent replay that formats 1 and 2 stored, with a memory in every row."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from surefoot.runs.tensor_file import read_tree

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.mark.parametrize("run", ["format-1/td3-gru", "format-2/td3-gru", "format-2/dqn-agents-gru"])
def test_every_old_row_is_kept_and_some_keep_their_memory(run):
    file = max((FIXTURES / run / "checkpoints").glob("*.safetensors"))
    old = load_file(file)["loop.state.replay.rows.0"]
    state = read_tree(file, "checkpoint")["loop"]["state"]
    rows, memories = state["replay.rows.0"], state["replay.memories.rows.0"]
    places = state["replay.memories.places"][: len(old)]
    start = int((old[:, : rows.shape[1]] == rows).all(0).argmin())
    columns = slice(start, start + memories.shape[1])
    assert np.array_equal(rows, np.delete(old, columns, 1))
    assert np.array_equal(memories[places[places >= 0]], old[places >= 0, columns])
    assert len(old) / 10 <= len(memories) <= len(old) / 2
