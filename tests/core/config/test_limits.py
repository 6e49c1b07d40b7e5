"""Files and flags that would expand or nest hugely."""

import json
import tomllib

import pytest
from ruamel.yaml.constructor import SafeConstructor

import surefoot as sf
from surefoot.core.config.files import parse_assignments, read_settings
from surefoot.settings.resolving import resolve

DOTS = ".".join("a" * 400_000)
ALIASES = "{a: &a %s, b: &b [%s], c: [%s]}" % ("x" * 5000, "*a," * 300, "*b," * 300)  # noqa: UP031
# These must be refused before the library builds them.
COSTLY_TO_PARSE = {
    "scalar-aliases.yaml": (ALIASES, "10,000,000 characters"),
    "merges.yaml": (
        "a0: &a0 {x: 1}\n"
        + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
        "100,000 values",
    ),
    "long-list.yaml": ("a: [" + "0," * 400_000 + "]", "100,000 values"),
    "many-lines.yaml": ("a:\n" + "- 0\n" * 200_000, "100,000 values"),
    "padded.yaml": ("{b: [" + "c," * 90_000 + "], " + ALIASES[1:], "10,000,000 characters"),
    "base-60.yaml": ("%YAML 1.1\n---\na: 1" + ":1" * 3000, "4,000 digits"),
    "dotted.toml": (f"{DOTS} = 1", "32 levels"),
    "header.toml": (f"[{DOTS}]", "32 levels"),
    "inline.toml": (f"x = {{{DOTS} = 1}}", "32 levels"),
    "quoted.toml": (".".join(['"#"'] * 200_000) + " = 1", "32 levels"),
    "tables.toml": ("".join(f"k{n}{'.a' * 30}=1\n" for n in range(14_000)), "100,000 values"),
}
COSTLY_TO_USE = {
    "dotted.json": (json.dumps({f"env.kwargs.{DOTS}": 1}), "32 levels"),
    "long-key.json": (
        json.dumps({"env.kwargs": {"k" * 400_000: dict.fromkeys(map(str, range(999)), 0)}}),
        "characters",
    ),
    "layers.json": ('{"hidden": [' + "0," * 200_000 + "0]}", "100,000 values"),
    "deep-aliases.yaml": (
        "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)),
        "32 levels",
    ),
    "hex.toml": ("seed = 0x" + "f" * 5000, "4,000 digits"),
}
NAMES = [
    pytest.param(name, marks=pytest.mark.end_to_end) if name == "padded.yaml" else name
    for name in COSTLY_TO_PARSE | COSTLY_TO_USE
]


@pytest.mark.parametrize("name", NAMES)
def test_a_file_that_expands_hugely_is_refused_in_few_words(name, tmp_path, monkeypatch):
    text, reason = (COSTLY_TO_PARSE | COSTLY_TO_USE)[name]
    (tmp_path / name).write_text(text)
    if name in COSTLY_TO_PARSE:
        monkeypatch.setattr(tomllib, "loads", lambda _: pytest.fail("It was parsed."))
        monkeypatch.setattr(SafeConstructor, "construct_document", lambda *_: pytest.fail("Built."))
    with pytest.raises(sf.InputError, match=reason) as refusal:
        read_settings(tmp_path / name)
    assert len(str(refusal.value)) < len(str(tmp_path)) + 200


@pytest.mark.parametrize("flag", [f"kwargs={ALIASES}", f"{DOTS}=1", "a=" + "[" * 99, DOTS])
def test_so_is_a_flag(flag):
    with pytest.raises(sf.InputError, match=r"characters|32 levels|KEY=VALUE") as refusal:
        parse_assignments([flag])
    assert len(str(refusal.value)) < 250


def test_long_data_for_an_env_and_dots_in_text_still_read(tmp_path):
    prices, dots = [0.5] * 150_000, "." * 99
    (file := tmp_path / "a.json").write_text(json.dumps({"env": {"kwargs": {"prices": prices}}}))
    assert read_settings(file)["env"]["kwargs"]["prices"] == prices
    strings = f'a = "\\"{dots}" # {dots}\nb = \'{dots}\'\nc = """\n"{dots}""""\nd = {prices[:99]}'
    (file := tmp_path / "a.toml").write_text(strings)
    assert read_settings(file) == {"a": f'"{dots}', "b": dots, "c": f'"{dots}"', "d": prices[:99]}


@pytest.mark.parametrize(
    "source",
    [
        {f"key_{n}": 1 for n in range(5000)},
        {"hidden": ["x" * 500] * 5000},
        {"eval": {"k" * 9000: 1}, "steps": "9" * 9000 + "x", "seed": 10**5000},
    ],
)
def test_many_or_long_mistakes_make_a_short_message(source):
    with pytest.raises(sf.InputError) as refusal:
        resolve("ppo", None, [source])
    assert len(str(refusal.value)) < 4000


@pytest.mark.parametrize(
    "source",
    [
        {"algorithm": "dqn" * 9000},
        {"algorithm": "ppo", "env": "a/b.py:make" * 9000},
        {"algorithm": "ppo", "network": "no'" * 9000 + ":Net"},
    ],
)
def test_a_huge_name_is_refused_before_it_is_resolved(source):
    with pytest.raises(sf.InputError, match=r"^The name .{,80} is over 2,000 characters long"):
        resolve(None, None, [source])
