from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from surefoot import kit


def numbered(rows, columns, observation, length=1):
    """A batch whose rewards number its rows, and whose every seventh row is invalid."""
    pair = kit.Spaces(observation, spaces.Discrete(2))
    seen, number = pair.blank_seen(rows, columns), np.arange(rows * columns).reshape(rows, columns)
    action, no = pair.action.blank(rows, columns), number < 0
    batch = kit.Batch(seen, {}, action, {}, np.float32(number), no, no, seen, number % 7 > 0)
    return jax.tree.map(jnp.asarray, replace(batch, sequence_length=length))


@pytest.mark.parametrize("length", [1, 4])
def test_slicing_images_changes_no_result(length):
    batch = numbered(47, 3, spaces.Box(0, 255, (1, 2, 2), np.uint8), length)
    assert_allclose(jax.jit(lambda b: b.map(lambda part: 2 * part.reward))(batch), 2 * batch.reward)
    mean = jax.jit(lambda b: b.average(lambda part: part.mean(part.reward)))(batch)
    assert mean == pytest.approx(batch.reward[batch.valid].mean())


@pytest.mark.parametrize(("batch_size", "length"), [(7, 1), (12, 4), (999, 1)])
def test_each_epoch_visits_each_valid_row_once(batch_size, length):
    batch = numbered(10, 5, spaces.Discrete(2), length)

    def count(visits, part):
        assert part.valid.size <= batch_size
        return visits.at[part.reward.astype(int)].add(part.valid), {}

    def run(batch, key):
        return kit.run_epochs(count, jnp.zeros(50), batch, key, n_epochs=3, batch_size=batch_size)

    visits, statistics = jax.jit(run)(batch, jax.random.key(0))
    assert visits.tolist() == (3 * batch.valid.ravel()).tolist()
    assert statistics["epochs"] == 3
