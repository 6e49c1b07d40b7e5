import numpy as np
import pytest
from gymnasium import spaces

from surefoot.core.errors import InputError
from surefoot.envs.settings import EnvSettings
from surefoot.envs.spaces.actions.codec import ActionCodec
from surefoot.tools.explaining.inputs import find_inputs


def inputs_of(space, names=None):
    return find_inputs(space, ActionCodec(spaces.Discrete(8)), EnvSettings(names=names))


def test_each_number_column_and_image_is_one_input():
    space = spaces.Dict(
        action_mask=spaces.MultiBinary(8),
        jobs=spaces.Box(0, 9, (8, 2)),
        ages=spaces.Box(0, 9, (8,)),
        camera=spaces.Box(0, 255, (16, 16, 3), np.uint8),
        shop=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))]),
        queue=spaces.Sequence(spaces.Box(0, 1, (1,))),
    )
    assert {own.name: own.kind for own in inputs_of(space, {"jobs": ["work", "due"]})} == {
        "ages": "column",
        "camera": "whole",
        "work": "column",
        "due": "column",
        "queue": "column",
        "shop.0": "number",
        "shop.1.0": "number",
        "shop.1.1": "number",
    }


@pytest.mark.parametrize("keys", [["level"], ["level", "secret"]])
def test_a_privileged_key_is_no_input_and_may_be_absent(keys):
    space = spaces.Dict(dict.fromkeys(keys, spaces.Box(0, 1, (1,))))
    settings = EnvSettings(names={"level": ["depth"], "secret": ["wind"]})
    (found,) = find_inputs(space, ActionCodec(spaces.Discrete(8)), settings, ["secret"])
    assert found.name == "depth"


def test_too_few_names_are_refused():
    with pytest.raises(InputError, match="needs 3"):
        inputs_of(spaces.Box(0, 1, (3,)), ["a", "b"])


def test_scrambling_changes_one_column_to_values_seen_and_leaves_padding_alone():
    _, due = inputs_of(spaces.Box(0, 9, (3, 2)))
    scramble = due.scrambler([np.float32([[1, 7], [0, 0], [0, 0]])], seed=0)
    table = np.float32([[1, 2], [3, 4], [0, 0]])
    assert scramble(table).tolist() == [[1, 7], [3, 7], [0, 0]]
    assert table[0, 1] == 2


def test_a_sequence_keeps_its_length():
    first, _ = inputs_of(spaces.Sequence(spaces.Box(0, 9, (2,))))
    scramble = first.scrambler([(), (np.float32([5, 6]),)], seed=0)
    assert np.array(scramble((np.float32([1, 2]), np.float32([3, 4])))).tolist() == [[5, 2], [5, 4]]
    assert scramble(()) == ()
