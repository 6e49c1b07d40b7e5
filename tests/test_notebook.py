from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[1] / "examples/notebook.ipynb"
WITH_PYPLOT = """
import sys
assert "matplotlib.pyplot" not in sys.modules
%matplotlib inline
run.plot()
"""


def shown(cell, media_type):
    return [out.data[media_type] for out in cell.outputs if media_type in out.get("data", {})]


def test_the_example_shows_each_figure_once_and_writes_nothing(tmp_path):
    pytest.importorskip("pygame")
    pytest.importorskip("imageio_ffmpeg")
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(WITH_PYPLOT))
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code)

    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    assert [len(shown(cell, "image/png")) for cell in code if "plot(" in cell.source] == [1] * 4
    (filmed,) = (cell for cell in code if "video=" in cell.source)
    assert "".join(shown(filmed, "text/html")).count("<video") == 1
    assert not list(tmp_path.iterdir())
