"""Where a log's episodes end, and what is left out."""

import numpy as np
import pytest

import surefoot as sf
from tests.learning.datasets.reading import chain, log_of, moves, read, saved

NAN = np.nan
ENDED = {0: 1, 1: "end", 2: 3, 3: "end"}


@pytest.mark.parametrize("name", ["done", "dones", "is_done", "Terminals", "terminal", "Done?"])
def test_the_reward_at_an_end_flag_is_learned_from(name):
    data = read(log_of(4, reward=[0, 5, 0, 7], **{name: [0, 1, 0, 1]}))
    assert moves(data) == ENDED
    assert data.rows.reward[data.with_known_outcomes().here].tolist() == [0, 5, 0, 7]


@pytest.mark.parametrize(
    "flags",
    [
        {"terminals": [0, 1, 0, 0, 0, 0], "timeouts": [0, 0, 0, 1, 0, 0]},
        {"done": [0, 1, 0, 1, 0, 0], "timeouts": [0, 0, 0, 1, 0, 0]},
        {"done": [0, 1, 0, 1, 0, 0], "terminated": ["", "YES", "", "no", "", ""]},
    ],
)
def test_a_timeout_cuts_and_is_counted_aloud(flags):
    data = read(log_of(6, **flags))
    assert moves(data) == {0: 1, 1: "end", 2: 3, 4: 5}
    assert "Left out: 2 steps with 33.3% of the reward" in data.with_known_outcomes().notes[-1]


def test_done_may_be_named_as_a_cut_and_a_terminal_need_be_no_flag():
    assert moves(read(log_of(4, done=[0, 1, 0, 1]), truncated="done")) == {0: 1, 2: 3}
    assert moves(read(log_of(4, terminal=[1, 2, 1, 3], timeout=30))) == chain(range(4))


def test_an_end_and_a_payoff_on_the_final_observations_row_go_to_the_last_action():
    data = read(log_of(6, action=[0, 0, NAN] * 2, reward=[1, 1, 5] * 2, done=[0, 0, 1] * 2))
    assert moves(data) == {0: 1, 1: "end", 3: 4, 4: "end"}
    assert data.rows.reward[data.here].tolist() == [1, 6, 1, 6]
    assert "Left out" not in str(data.notes)


def test_a_reward_after_the_end_is_counted_aloud():
    data = read(log_of(6, action=[0, 0, NAN] * 2, reward=[1, 1, 6] * 2, done=[0, 1, 0] * 2))
    assert data.rows.reward[data.here].tolist() == [1] * 4
    assert "75.0% of the reward, which stands beside no action, in row 2, 5." in data.notes[-1]


def test_a_payoff_on_last_rows_with_no_flag_asks_how_they_ended():
    log = log_of(10, episode=np.arange(10) // 2, reward=[0.1, 5] * 5)
    with pytest.raises(sf.InputError, match=r"98% of the reward.*data.terminated=true"):
        read(log)
    assert moves(read(log, terminated=True)).items() >= ENDED.items()
    assert "end" not in moves(read(log, terminated=False)).values()


def test_next_observations_show_where_each_step_led():
    log = log_of(5, next_observation=[1, 9, 3, 8, NAN], timeouts=[0, 1, 0, 0, 0])
    data = read(log)
    assert moves(data) == {0: 1, 1: 9, 2: 3, 3: 8}
    assert data.first.tolist() == [True, False, True, False, True]
    assert data.truncated.tolist() == [False, True, False, True, True]


@pytest.mark.parametrize("blank", ["", "n/a", "#DIV/0!", "-"])
@pytest.mark.parametrize(
    ("column", "kept"),
    [
        ("observation", chain(range(3), range(4, 7))),
        ("action", chain(range(4), range(4, 7))),
        ("reward", chain(range(4), range(4, 7))),
    ],
)
def test_a_gap_cuts_its_episode_and_is_counted_aloud(column, kept, blank, tmp_path, caplog):
    log = log_of(7).astype(object)
    log.loc[3, column] = blank
    assert moves(read(saved(log, tmp_path))) == kept
    assert f"1 row with a gap, where the episode is cut: row 5, under '{column}'" in caplog.text


def test_a_row_with_no_episode_cuts_the_one_around_it():
    log = log_of(7, episode=["a", "a", None, "a", "a", "b", "b"])
    assert moves(read(log)) == chain([0, 1], [3, 4], [5, 6])


def test_a_row_that_lacks_a_cell_is_a_gap_since_the_others_may_have_slipped(tmp_path):
    file = saved(log_of(5, cost=2), tmp_path)
    file.write_text(file.read_text().replace("2,0,1.0,2", "2,1.0,2"))
    assert moves(read(file)) == chain([0, 1], [3, 4])


@pytest.mark.parametrize("name", ["Episode #", "episode_no", "ep"])
def test_an_episodes_column_is_known_by_its_usual_names(name):
    assert moves(read(log_of(4, **{name: [1, 1, 2, 2]}))) == {0: 1, 2: 3}


def test_episodes_may_be_marked_where_they_start():
    assert moves(read(log_of(4, episode_starts=[1, 0, 1, 0]))) == {0: 1, 2: 3}


@pytest.mark.parametrize("name", ["finished", "End", "is_end", "last"])
def test_a_flag_that_may_end_episodes_is_not_passed_over(name):
    log = log_of(4, **{name: [0, 1, 0, 1]})
    with pytest.raises(sf.InputError, match=f"data.terminated={name}.*data.terminated=false"):
        read(log)
    assert moves(read(log, terminated=name)) == ENDED
    assert moves(read(log, terminated=False)) == chain(range(4))
    assert moves(read(log.assign(episode=0))) == chain(range(4))
    assert moves(read(log.assign(**{name: [5, 1, 7, 2]}))) == chain(range(4))
