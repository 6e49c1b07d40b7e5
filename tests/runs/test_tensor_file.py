import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surefoot.runs.checkpoints import Checkpoints
from surefoot.runs.tensor_file import UnreadableError, read_tree, write_tree

TREE = {
    "numbers": [1, 0.1, None, "é", 2**100],
    "arrays": {"scalar": np.array(True), "empty": np.zeros((2, 0)), "strided": np.eye(3)[:, 1]},
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("tensors") / "whole"
    write_tree(path, "checkpoint", TREE)
    return path


def test_a_tree_comes_back_as_it_was_and_only_as_its_kind(file):
    np.testing.assert_equal(read_tree(file, "checkpoint"), TREE)
    with pytest.raises(UnreadableError, match="not a Surefoot policy"):
        read_tree(file, "policy")


@given(st.data())
def test_damage_is_refused_or_harmless(file, data):
    raw = file.read_bytes()
    start = data.draw(st.integers(0, len(raw)))
    end = data.draw(st.sampled_from([start, start + 1, len(raw)]))
    damaged = file.with_name("damaged")
    damaged.write_bytes(raw[:start] + data.draw(st.binary(max_size=1)) + raw[end:])
    try:
        np.testing.assert_equal(read_tree(damaged, "checkpoint"), TREE)
    except UnreadableError as error:
        assert str(damaged) in str(error)


@pytest.mark.platform
def test_a_block_is_written_once_and_kept_while_a_checkpoint_needs_it(tmp_path):
    checkpoints, blocks = Checkpoints(tmp_path), tmp_path / "blocks"
    checkpoints.save(1, {}, {"a": np.ones(1), "b": np.ones(2)}, keep=2)
    written = (blocks / "b.safetensors").stat().st_ino
    checkpoints.save(2, {}, {"b": np.ones(2)}, keep=2)
    assert (blocks / "a.safetensors").exists()
    checkpoints.save(3, {}, {"b": np.ones(2), "c": np.ones(3)}, keep=2)
    assert sorted(file.stem for file in blocks.iterdir()) == ["b", "c"]
    assert (blocks / "b.safetensors").stat().st_ino == written
    (blocks / "c.safetensors").unlink()
    assert list(Checkpoints(tmp_path).load_newest()["blocks"]) == ["b"]
