"""Each kind of rule, for each kind of action, is fitted to a known rule and then run."""

from typing import get_args

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from surefoot.envs.compatibility.rules import as_action
from surefoot.envs.settings import EnvSettings
from surefoot.envs.spaces.actions.codec import ActionCodec
from surefoot.envs.spaces.actions.masks import mask_in, with_held
from surefoot.envs.spaces.actions.settings import ActionSettings
from surefoot.tools.explaining.decisions import layouts
from surefoot.tools.explaining.inputs import find_inputs
from surefoot.tools.explaining.playing import State

pytest.importorskip("sklearn")
from surefoot.tools.explaining.fitting import Kind, RuleForm, fit_rules, kind_for
from surefoot.tools.explaining.rule_file import RuleFile

VECTOR, TABLE = Box(0, 1, (3,)), Box(0, 1, (6, 2))


def flags(random, *shape):
    mask = random.random(shape) < 0.6
    mask[..., -1] = True
    return mask


def best(scores, mask):
    return np.where(mask, scores, -np.inf).argmax(-1)


def pair(x, info):
    allowed = info["joint_mask"] & info["action_mask"][:6, None] & info["action_mask"][6:]
    return np.unravel_index(best(x[:, 0].repeat(2), allowed.ravel()), (6, 2))


def both_masks(random):
    return {"joint_mask": flags(random, 6, 2), "action_mask": np.r_[flags(random, 6), True, True]}


CASES = {
    "amounts": (VECTOR, Box(np.float32([0.1, -np.inf]), 2), lambda x, _: [0.1 + x[0], -9 * x[1]]),
    "whole amounts": (VECTOR, Box(0, 9, (2, 1), int), lambda x, _: np.rint(9 * x[:2])),
    "one amount": (Discrete(5, start=2), Box(0, 9, ()), lambda x, _: x),
    "a start": (VECTOR, Discrete(3, start=-1), lambda x, _: x.argmax() - 1),
    "nested": (
        Tuple([Discrete(2), Dict({"it's": VECTOR})]),
        Dict({'"a"\n': Tuple([MultiBinary(2)]), "b": Box(0, 1, (1,))}),
        lambda x, _: {'"a"\n': ([x[0], x[1]["it's"][0] > 0.5],), "b": x[1]["it's"][1:2]},
    ),
    "a held mask": (
        Dict(x=VECTOR, action_mask=MultiBinary(3)),
        Discrete(3),
        lambda x, _: best(x["x"], x["action_mask"]),
    ),
    "a mask in parts": (
        VECTOR,
        MultiDiscrete([3, 2]),
        lambda x, info: [best(x, info["action_mask"][0]), best([1, 0], info["action_mask"][1])],
        lambda random: {"action_mask": (flags(random, 3), flags(random, 2))},
    ),
    "a row": (
        TABLE,
        Discrete(6),
        lambda x, info: best(x[:, 0] - x[:, 1], info["action_mask"]),
        lambda random: {"action_mask": flags(random, 6)},
    ),
    "none, or a row": (TABLE, Discrete(7), lambda x, _: np.r_[0.85, x[:, 0]].argmax()),
    "a row, or none": (TABLE, Discrete(7), lambda x, _: np.r_[x[:, 0], 0.85].argmax()),
    "a joint mask": (TABLE, MultiDiscrete([6, 2]), pair, both_masks),
    "amounts by row": (TABLE, Box(0, 1, (6, 2)), lambda x, _: x[:, ::-1]),
    "choices by row": (
        TABLE,
        MultiDiscrete([3] * 6),
        lambda x, info: best(
            -np.abs(2 * x[:, :1] - np.arange(3)), info["action_mask"].reshape(6, 3)
        ),
        lambda random: {"action_mask": flags(random, 6, 3).ravel()},
    ),
    "a total": (TABLE, Box(1, 4, (6,)), lambda x, _: 2 + x[:, 0] - x[:, 0].mean(), None, 12),
    "a whole total": (
        VECTOR,
        Box(0, 9, (2,), int),
        lambda x, _: [k := 1 + int(8 * x[0]), 10 - k],
        None,
        10,
    ),
}


def fitted(seen, space, teacher, make_info=None, total=None, names=None):
    """The text of every rule, and some fresh states."""
    random, actions = np.random.default_rng(0), ActionCodec(space, ActionSettings(total=total))
    seen.seed(0)
    states = []
    while len(states) < 350:
        observation, info = seen.sample(), make_info(random) if make_info else {}
        if (mask := with_held(None, observation)) is None or mask.any():
            states.append(State(observation, info, as_action(teacher(observation, info), space)))
    file = RuleFile(find_inputs(seen, actions, EnvSettings(names=names)), actions, states)
    forms = {
        RuleForm(layout, tuple(kind_for(own, kind) for own in layout))
        for layout in layouts(actions, [*file.variables], file.masks)
        for kind in get_args(Kind)
        if len(layout) < 5
    }
    return [text for own in forms for text in fit_rules(own, file, states[50:])], states[:50]


def defined(text):
    exec(text, names := {})
    return names["rule"]


@pytest.mark.filterwarnings("ignore:.*Casting input")
@pytest.mark.parametrize("name", CASES)
def test_every_rule_keeps_to_the_action_space_and_one_is_right(name):
    _, space, _, _, total = (*CASES[name], None, None)[:5]
    codec, (texts, states), errors = ActionCodec(space), fitted(*CASES[name]), []
    for text in texts:
        assert text.count("\n") <= 25
        rule, misses = defined(text), []
        for observation, info, right in states:
            action, mask = rule(observation, info), with_held(mask_in(info), observation)
            assert space.contains(action), text
            assert mask is None or not codec.is_forbidden(action, mask), text
            assert total is None or action.sum() == pytest.approx(total), text
            ours, theirs = (np.concatenate(codec.encode(own)) for own in (action, right))
            misses.append(np.abs(ours - theirs).clip(0, 1).mean())
        errors.append(np.mean(misses))
    assert min(errors) < (0.1 if codec.options else 0.02)


def test_names_stay_names():
    names = ["class", "np", 'a"\n); import os #', "température (°C)", "1 $", "ﬁ", "fi", "</script>"]
    seen = Box(0, 1, (8,))
    texts, states = fitted(seen, Box(0, 9, (1,)), lambda x, _: x.sum(), names=names)
    exact = [text for text in texts if "if " not in text and "fi_2" in text and "script" in text]
    text = max(exact, key=len)
    for name in ("class_", "np_", "a_import_os", "température_C", "x1"):
        assert name in text
    assert defined(text)(states[0].observation, {}) == pytest.approx(states[0].action, abs=0.02)
