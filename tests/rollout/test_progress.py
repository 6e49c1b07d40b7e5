from surefoot.rollout import progress
from surefoot.rollout.history import History
from surefoot.settings.resolving import resolve


def test_compiling_counts_toward_neither_the_rate_nor_the_time_left(monkeypatch, capsys):
    settings = resolve("ppo", None, [{"steps": 1000, "log.interval": 1}]).settings
    history = History(settings)
    now = 0
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    display = progress.Progress(shown=True)
    display.follow(settings)
    for now, history.step in ((0, 0), (60, 100), (62, 300)):  # noqa: B007
        display.update(history)
    assert capsys.readouterr().err.splitlines() == [
        "100/1,000 steps | 0 episodes",
        "300/1,000 steps | 0 episodes | 100 steps/s | 0:00:07 left",
    ]
