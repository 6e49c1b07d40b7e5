import os
import shutil
import signal
import subprocess
import sys
import tempfile

import numpy as np
import psutil
import pytest

from surefoot.core.errors import InputError, TrainingError
from surefoot.envs.making import browser
from surefoot.envs.making.browser import draw_elements, is_browser, make_browser
from surefoot.envs.settings import BrowserSettings

pytest.importorskip("miniwob")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Browser envs need POSIX pipes")
needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not on PATH")

CLICK_TEST = "miniwob/click-test-v1"
COLUMNS, ROWS = BrowserSettings().grid
OWNER = f"""
import signal, sys
from surefoot.envs.making.browser import make_browser
from surefoot.envs.settings import BrowserSettings

signal.signal(signal.SIGINT, lambda *_: None)
env = make_browser("{CLICK_TEST}", BrowserSettings(), {{}})
while True:
    env.reset()
    print("working", flush=True)
    if not sys.stdin.readline():
        break
"""


@pytest.fixture(scope="module")
def env():
    with make_browser(CLICK_TEST, BrowserSettings(max_steps=3), {}) as env:
        yield env


def cell_inside_button(elements):
    cells = np.array(
        [
            [cell.mean() for cell in np.array_split(row, COLUMNS, axis=1)]
            for row in np.array_split(elements[..., 0], ROWS)
        ]
    )
    return cells.argmax()


def assert_all_end(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert len(processes) > 2
    for _ in range(300):
        if not (processes := list(filter(running, processes))):
            return
        psutil.wait_procs(processes, timeout=0.1)
    pytest.fail(f"Still running: {processes}")


def test_ids_are_recognised():
    assert is_browser(CLICK_TEST)
    assert is_browser(f"miniwob:{CLICK_TEST}")
    assert not is_browser("CartPole-v1")


def test_elements_are_drawn_by_kind_and_clipped_to_the_page():
    def element(tag, left, *children, **state):
        box = {"left": left, "top": 0, "width": 2, "height": 1}
        return {"tag": tag, "children": children, **box, **state}

    ticked = element("INPUT_checkbox", 3, value=True)
    root = element("BODY", 0, element("t", -1), element("DIV", 1), element("DIV", 5, ticked))
    picture = draw_elements(root, 6, 1)[0] // 255
    assert picture.T.tolist() == [[0, 0, 0, 1, 1, 0], [1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 0]]


@needs_chromium
def test_the_button_seen_is_the_button_hit(env):
    assert env.get_wrapper_attr("restorable") is False
    env.reset(seed=0)
    for _ in range(30):
        observation, _ = env.reset()
        assert observation in env.observation_space
        step = env.step(cell_inside_button(observation))
        assert step[1:] == (1.0, True, False, {"is_success": True})


@needs_chromium
def test_clicks_are_limited_and_time_is_not(env):
    for _ in range(2):
        env.reset(seed=0)
        steps = [env.step(0)[1:4] for _ in range(3)]
        assert steps == [(0, False, False), (0, False, False), (0, False, True)]
    assert env.browser.evaluate("core.EPISODE_MAX_TIME") > 24 * 3600 * 1000


@needs_chromium
def test_a_seed_fixes_the_pages_that_follow(env):
    def pages(seed):
        return [env.reset(seed=seed)[0].tobytes(), env.reset()[0].tobytes()]

    assert pages(1) == pages(1)
    assert len({*pages(1), *pages(2)}) == 4


@needs_chromium
def test_dialogs_do_not_block_and_script_errors_are_reported(env):
    assert env.browser.evaluate("alert('hello'); 7") == 7
    with pytest.raises(TrainingError, match="missing is not defined"):
        env.browser.evaluate("missing()")


@needs_chromium
def test_both_pictures_agree_and_closing_leaves_nothing():
    environ, before = dict(os.environ), set(psutil.Process().children(recursive=True))
    settings = BrowserSettings(observe="both", size=(105, 80))
    with make_browser(CLICK_TEST, settings, {"render_mode": "rgb_array"}) as env:
        started = set(psutil.Process().children(recursive=True)) - before
        for seed in range(3):
            observation, _ = env.reset(seed=seed)
            assert observation in env.observation_space
            red, _, blue = np.moveaxis(observation["screenshot"], -1, 0)
            on_button = observation["elements"][..., 0] > 0
            is_white, is_yellow = blue == 255, red > blue + 100.0
            assert is_white[on_button].mean() < 0.1
            assert (is_white | is_yellow)[~on_button].mean() > 0.9
        assert env.render().shape == (210, 160, 3)
    assert_all_end(started)
    assert os.environ == environ
    with pytest.raises(TrainingError, match="closed"):
        env.reset()


@needs_chromium
def test_a_served_task_shows_the_controls_in_its_frame_quietly(capfd):
    with make_browser("miniwob/flight.Alaska-v1", BrowserSettings(), {}) as env:
        assert env.reset(seed=0)[0][..., 0].any()
    assert capfd.readouterr().err == ""


@needs_chromium
def test_a_failed_constructor_leaves_nothing(monkeypatch, tmp_path):
    started = []
    before = set(psutil.Process().children(recursive=True))
    visit = browser.Chromium.visit

    def visit_missing_page(self, url):
        started.extend(set(psutil.Process().children(recursive=True)) - before)
        visit(self, (tmp_path / "missing.html").as_uri())

    monkeypatch.setattr(browser.Chromium, "visit", visit_missing_page)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(TrainingError, match="cannot load"):
        make_browser(CLICK_TEST, BrowserSettings(), {})
    assert_all_end(started)
    assert not list(tmp_path.iterdir())


@needs_chromium
@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_the_browser_survives_ctrl_c_but_not_its_owner(ending):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OWNER], start_new_session=True, **pipes) as owner:
        assert owner.stdout.readline() == "working\n"
        started = psutil.Process(owner.pid).children(recursive=True)
        os.killpg(owner.pid, signal.SIGINT)
        for _ in range(10):
            print(file=owner.stdin, flush=True)
            assert owner.stdout.readline() == "working\n"
        if ending == "kill":
            owner.kill()
    assert_all_end(started)


def test_a_missing_browser_gets_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("MINIWOB_CHROME_BINARY", raising=False)
    with pytest.raises(InputError, match="apt-get install chromium"):
        make_browser(CLICK_TEST, BrowserSettings(), {})


def test_a_browser_that_will_not_start_is_quoted(monkeypatch, tmp_path):
    program = tmp_path / "broken browser"
    program.write_text("#!/bin/sh\necho 'libnss3 is missing' >&2\n")
    program.chmod(0o755)
    monkeypatch.setenv("MINIWOB_CHROME_BINARY", str(program))
    with pytest.raises(InputError, match=r"does not start.*libnss3 is missing"):
        make_browser(CLICK_TEST, BrowserSettings(), {})


@pytest.mark.parametrize(
    ("env_id", "kwargs", "message"),
    [
        ("miniwob/clik-test-v1", {}, CLICK_TEST),
        (CLICK_TEST, {"wiat_ms": 5}, "Did you mean 'wait_ms'"),
        (CLICK_TEST, {"wait": 5}, "Choose from: .*wait_ms"),
    ],
)
def test_mistakes_get_the_nearest_name(env_id, kwargs, message):
    with pytest.raises(InputError, match=message):
        make_browser(env_id, BrowserSettings(), kwargs)
