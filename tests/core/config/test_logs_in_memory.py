"""A log that is given in memory is known by its contents."""

import numpy as np

from surefoot.core.config.logs_in_memory import LogInMemory


def test_lists_of_large_arrays_that_differ_only_within_have_different_labels():
    def label(middle):
        observations = [np.zeros(2000), np.zeros(2000)]
        observations[1][1000] = middle
        return LogInMemory({"observations": observations, "actions": [0, 1]}).label

    assert label(0) == label(0) != label(1)
