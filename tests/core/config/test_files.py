import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import surefoot as sf
from surefoot.core.config.files import parse_assignments, read_settings
from surefoot.settings.resolving import resolve

TEXTS = {
    "json": '{\n"steps": 1e6,\n"algorithm": {"learning_rate": 3e-4}\n}\n',
    "yaml": "# réglages\nsteps: 1M\nalgorithm:\n  learning_rate: 3e-4\n",
    "toml": "steps = 1_000_000\n[algorithm]\nlearning_rate = 3e-4\n",
}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("suffix", TEXTS)
def test_files_as_people_save_them_read_the_same(tmp_path, suffix, encoding, newline):
    file = tmp_path / f"réglages 設定.{suffix.upper()}"
    file.write_bytes(TEXTS[suffix].replace("\n", newline).encode(encoding))
    settings = resolve("ppo", None, [file]).settings
    assert (settings.steps, settings.algorithm.learning_rate) == (1_000_000, 0.0003)


@pytest.mark.parametrize("suffix", TEXTS)
def test_an_empty_file_says_nothing(tmp_path, suffix):
    (file := tmp_path / f"a.{suffix}").write_bytes(b"\xef\xbb\xbf\r\n")
    assert read_settings(file) == {}


def test_a_code_page_may_spell_a_comment_but_no_value_is_guessed(tmp_path):
    (file := tmp_path / "a.yaml").write_bytes(TEXTS["yaml"].encode("cp1252"))
    assert read_settings(file)["steps"] == "1M"
    file.write_bytes("store: São Paulo\n".encode("cp1252"))
    with pytest.raises(sf.InputError, match="save it as UTF-8"):
        read_settings(file)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
BAD_FILES = {
    "twice.json": ('{"seed": 1, "seed": 2}', "'seed' is given twice"),
    "twice.yaml": ("seed: 1\nseed: 2\n", 'duplicate key "seed"'),
    "twice.toml": ("seed = 1\nseed = 2\n", "given twice.*seed = 2"),
    "large.yaml": ("#" * 1_000_001, "over 1 MB"),
    "deep.json": ("[" * 100_000, "32 levels"),
    "deep.yaml": ("[" * 100_000, "32 levels"),
    "deep.toml": ("a = " + "[" * 40 + "]" * 40, "32 levels"),
    "laughs.yaml": (LAUGHS, "aliases"),
    "cycle.yaml": ("a: &a [*a]", "aliases"),
    "code.yaml": ("a: !!python/object/apply:print [1]", "constructor"),
    "tab.yaml": ("env:\n\tid: a", r"line 2: '\\tid: a'"),
    "space.yaml": ("seed:\xa01\nsteps: 2", "line 1 has a non-breaking space"),
    "comma.json": ('{"seed": 1,}', "line 1.*trailing commas"),
    "list.yaml": ("- 1", "must hold a mapping"),
    "a.ini": ("seed = 1", r"must end in.*\.toml"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_by_name(tmp_path, name):
    text, message = BAD_FILES[name]
    (tmp_path / name).write_text(text)
    with pytest.raises(sf.InputError, match=f"{name}.*{message}"):
        read_settings(tmp_path / name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@given(st.sampled_from(list(TEXTS)), st.integers(0, 60), st.binary(max_size=8))
def test_a_mangled_file_gives_settings_or_our_error(folder, suffix, place, junk):
    raw = TEXTS[suffix].encode()
    (file := folder / f"a.{suffix}").write_bytes(raw[:place] + junk + raw[place:])
    try:
        assert resolve("ppo", None, [file]).settings.steps > 0
    except sf.InputError as error:
        assert str(error)


data = st.recursive(
    st.booleans() | st.integers(-(2**60), 2**60) | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("abc", min_size=1), inner),
    max_leaves=6,
)


@given(data)
def test_a_flag_reads_any_json_value(value):
    assert parse_assignments([f"key={json.dumps(value)}"]) == {"key": value}
