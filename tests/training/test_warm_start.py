"""Starting from a saved policy."""

import pytest

from surefoot.settings.resolving import resolve
from surefoot.training.warm_start import WarmStart
from tests.support import TINY_DQN, Corridor, train
from tests.training.tabular import table

FALLING = {"type": "linear", "start": 1.0, "end": 0.2}


def test_its_settings_carry_over_and_what_differs_is_printed(capsys):
    first = table(gamma=0.8, initial_value=0.5, n_envs=2)
    second = table(load=first.policy, initial_value=0.25, progress=True).config
    assert (second["algorithm"]["gamma"], second["env"]["n_envs"]) == (0.8, 2)
    assert second["algorithm"]["learning_rate"] == first.config["algorithm"]["learning_rate"]
    said = capsys.readouterr().err
    assert "algorithm.initial_value was 0.5 and is now 0.25" in said
    assert "gamma" not in said


@pytest.mark.parametrize(
    ("epsilon", "continued"),
    [
        (FALLING, 0.2),
        (FALLING | {"over": 50}, 0.2),
        (FALLING | {"over": 400}, FALLING | {"start": 0.8, "over": 300, "unit": "steps"}),
        (FALLING | {"over": 5, "unit": "episodes"}, 0.2),
        (
            {"type": "piecewise", "points": [[0, 1], [200, 0.5], [300, 0]]},
            {"type": "piecewise", "unit": "steps", "points": [[0, 0.75], [100, 0.5], [200, 0]]},
        ),
    ],
)
def test_exploration_goes_on_from_where_it_was(epsilon, continued):
    assert table(load=table(epsilon=epsilon).policy).config["algorithm"]["epsilon"] == continued


def test_exploration_that_the_user_asks_for_starts_as_asked():
    run = table(load=table().policy, epsilon=FALLING)
    assert run.config["algorithm"]["epsilon"] == FALLING | {"unit": "steps"}


def test_another_algorithm_gets_the_settings_that_all_have():
    loaded = WarmStart(train("dqn", Corridor, 4, gamma=0.8, **TINY_DQN).policy, trust=False)
    for name, batch_size in (("DQN", 8), ("ppo", 64)):
        base = loaded.settings_under(name, Corridor, [])
        resolved = resolve(name, None, base=base, env_is_object=True)
        algorithm = loaded.with_exploration_continued(resolved).algorithm
        assert (algorithm.gamma, algorithm.batch_size) == (0.8, batch_size)
        assert name == "ppo" or algorithm.epsilon.start == pytest.approx(1 - 0.95 * 4 / 10_000)
