import pytest

from surefoot.core.processes.supervisor import Supervisor
from surefoot.runs import curve
from surefoot.runs.logs.tables import FIRST_COLUMNS, Table

TABLES = {name: Table(columns) for name, columns in FIRST_COLUMNS.items()}
TABLES["episodes"].append({"step": 10, "reward": 2.0})


@pytest.mark.parametrize("is_killed", [False, True])
def test_the_curve_is_the_same_whichever_process_draws_it(is_killed, tmp_path, monkeypatch):
    curve.save_curve(tmp_path / "here.png", TABLES, "title", {})
    monkeypatch.setattr(curve, "_drawers", drawers := Supervisor())
    monkeypatch.setattr(curve, "_SECONDS_TO_DRAW", 120)
    monkeypatch.setattr(curve, "usable_cores", lambda: 2)
    with monkeypatch.context() as patch:
        patch.delitem(curve.sys.modules, "jax", raising=False)
        curve.start_drawer()
    if is_killed:
        drawers._children[0].popen.kill()
    else:
        monkeypatch.delattr(curve, "_draw")
    curve.save_curve(tmp_path / "there.png", TABLES, "title", {})
    assert (tmp_path / "there.png").read_bytes() == (tmp_path / "here.png").read_bytes()
    assert 0 not in drawers
