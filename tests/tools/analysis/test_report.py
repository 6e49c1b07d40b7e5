import base64
import json
import re
import shutil
from contextlib import closing

import numpy as np
import pytest

from surefoot.core.errors import InputError
from surefoot.envs.making.chromium import Chromium
from surefoot.runs.atomic import write_json
from surefoot.runs.folder import RunFolder
from surefoot.tools.analysis import report
from surefoot.tools.analysis.comparison import compare
from surefoot.tools.analysis.tables import write_output
from tests.tools.analysis.logs import write_group, write_run

ODD = "\"'><img src=x onerror=document.title=1><b id=injected>"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.end_to_end
def test_the_page_works_alone_in_chromium(tmp_path):
    imageio = pytest.importorskip("imageio.v2")
    pytest.importorskip("imageio_ffmpeg")
    runs = tmp_path / "runs"
    first = write_group(runs / ODD, [6, 7, 8, 9, 10], algorithm={"gamma": 0.9, ODD: ODD})
    second = write_group(runs / "plain", [1, 2, 3, 4, 5], algorithm={"gamma": 0.5})
    videos = first / "seed-2/videos"
    videos.mkdir()
    imageio.mimwrite(videos / "eval-0000000040.mp4", [np.zeros((32, 48, 3), np.uint8)] * 3)
    for name in ("eval-0000000020.mp4", "episode-000090.mp4"):
        (videos / name).write_bytes(b"not the latest evaluation")
    write_output(compare([first, second]), tmp_path / "report.html")
    shutil.rmtree(runs)

    with closing(Chromium(1100, 800)) as browser:
        browser.visit((tmp_path / "report.html").as_uri())
        text = browser.evaluate("document.body.innerText")
        assert browser.evaluate("document.querySelectorAll('#injected, script').length") == 0
        assert browser.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True]
        play = "(v => (v.muted = true, v.play().then(() => v.videoWidth)))"
        assert browser.evaluate(f"{play}(document.querySelector('video'))") == 48
        assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
        stored = browser.evaluate("atob(document.querySelector('a').href.split(',')[1])")
    assert json.loads(stored)["algorithm"]["gamma"] == 0.9
    assert f"ppo ({ODD}) is better" in text
    assert "algorithm.gamma\t0.9\t0.5" in text
    assert "jax\t0.10.2" in text
    assert f"surefoot train --config {second / 'seed-4/config.json'}" in text


def test_a_video_that_is_too_large_is_named_instead(tmp_path, monkeypatch):
    run = write_run(tmp_path / "a")
    (run / "videos").mkdir()
    (run / "videos/episode-000010.gif").write_bytes(b"GIF89a")
    assert "data:image/gif" in report.as_html(compare(run))
    monkeypatch.setattr(report, "_MOST_VIDEO_BYTES", 5)
    page = report.as_html(compare(run))
    assert "data:image/gif" not in page and "episode-000010.gif is too large" in page


def test_the_page_warns_that_config_runs_code_and_holds_no_control_character(tmp_path):
    page = report.as_html(compare(write_run(tmp_path / "a", name="p\x1b[2J\u202eo")))
    assert "--config runs any code that its file names" in page
    assert "\x1b" not in page and "\u202e" not in page


def test_a_table_overwrites_no_log_and_follows_no_link(tmp_path):
    result = compare(run := write_run(tmp_path / "a"))
    with pytest.raises(InputError, match="is a run's log"):
        write_output(result, run / "episodes.csv")
    (tmp_path / "precious").write_text("mine")
    (run / "table.csv").symlink_to(tmp_path / "precious")
    write_output(result, run / "table.csv")
    assert (tmp_path / "precious").read_text() == "mine"
    assert (run / "table.csv").read_text().startswith("env,algorithm")


def test_no_file_for_sharing_holds_a_secret(tmp_path):
    for number in (1, 2):
        kwargs = {"api_token": f"hunter{number}", "db": "sql://me:hunter3@db/x", "max_tokens": 77}
        run = RunFolder(write_run(tmp_path / f"runs/{number}", number, env={"kwargs": kwargs}))
        command = ["train.py", f"hunter{number}", "--password", "hunter4", "--seed", "0"]
        write_json(run.meta_file, run.read_meta() | {"command": command})
    result = compare(tmp_path / "runs")
    assert len(result.methods) == 2
    for kind in ("csv", "md", "tex", "html"):
        write_output(result, tmp_path / f"out.{kind}")
        text = (tmp_path / f"out.{kind}").read_text()
        for embedded in re.findall(r"base64,([^\"]+)", text):
            text += base64.b64decode(embedded).decode()
        assert "hunter" not in text
    assert '"max_tokens": 77' in text and "--seed 0" in text
