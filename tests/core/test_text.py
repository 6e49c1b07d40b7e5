"""Bytes become the text that their author saved."""

import io

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from surefoot.core.text import TextFile, find_encoding


def decoded(content):
    encoding = find_encoding(io.BytesIO(content))
    return TextFile(io.BytesIO(content), encoding, newline="").read()


@given(st.text(), st.sampled_from([0, 1022, 1023, 5000]))
@example("a: '€'", 0)
@example("ÄÖÜäöü", 1023)
@example("\N{ZERO WIDTH SPACE}", 0)
@example("# coding: cp1251\nü", 0)
@example("a,b\nx\0y,1\n", 0)
@example("😀" * 2000, 1022)
def test_valid_utf_8_is_never_misread(text, n_before):
    text = "x" * n_before + text
    assert decoded(text.encode()) == text.replace("\0", "")


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("£12.50;São Paulo;Niño", "cp1252"),
        ("Магазин Север;остаток", "cp1251"),
        ("Zürich;Москва;😀", "utf-16"),
        ("Zürich;Москва;😀", "utf-32"),
    ],
)
@pytest.mark.parametrize("n_rows_before", [0, 100_000])
def test_other_encodings_are_found_wherever_they_first_show(words, encoding, n_rows_before):
    text = "north;1,5;20\n" * n_rows_before + f"{words};3\n" * 5
    assert decoded(text.encode(encoding)) == text


def test_a_long_run_of_zeros_is_not_the_end_of_the_file():
    file = TextFile(io.BytesIO(b"a" + bytes(100) + b"b"), "ascii")
    assert "".join(iter(lambda: file.read(8), "")) == "ab"
