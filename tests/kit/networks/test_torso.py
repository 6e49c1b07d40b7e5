import pytest
from gymnasium import spaces

import surefoot as sf

VECTOR = spaces.Box(-1, 1, (3,))


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (["wind"], r"one step late\. Add 'previous_observation\.wind'"),
        (["wind", "place", "previous_observation"], "leaves the actor nothing to see"),
    ],
)
def test_privileged_keys_neither_reach_the_actor_late_nor_leave_it_blind(keys, reason):
    now = {"wind": VECTOR, "place": VECTOR}
    seen = spaces.Dict(now | {"previous_observation": spaces.Dict(now)})
    with pytest.raises(sf.InputError, match=reason):
        sf.Agent("ppo", seen, VECTOR, network={"critic": {"privileged": keys}})
