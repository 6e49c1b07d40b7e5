"""Commands that Surefoot prints, written so that they paste into `sh`, PowerShell and `cmd`."""

import json
import re
import shlex
import sys
from pathlib import PurePath

_PLAIN = re.compile(r"[\w./:=+-]+")
# What PowerShell, and what a POSIX shell, still obeys between double quotes.
_POWERSHELL = re.compile(r"[`“”„]|\$[\w({?^$:]")
_POSIX = re.compile(r'["`$!]|\\\\|\\$')
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


def command_line(*words: str | PurePath) -> str:
    """The words as one line. Nearly any has one spelling for all three shells."""
    texts = (word.as_posix() if isinstance(word, PurePath) else word for word in words)
    return " ".join(map(_quoted, texts))


def _quoted(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    if sys.platform != "win32":
        return shlex.quote(word) if _POSIX.search(word) or _POWERSHELL.search(word) else f'"{word}"'
    if _POWERSHELL.search(word):  # No spelling suits `cmd` too.
        return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"
    # Windows' programs take backslashes as escapes only before a quote.
    return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""') + '"'


def assignment(key: str, value: object) -> str:
    """`KEY=VALUE` for `--set`. Text is in YAML's single quotes, which no shell's quotes disturb."""

    def single_quoted(string: re.Match[str]) -> str:
        text = json.loads(string[0])
        return "'" + text.replace("'", "''") + "'" if text.isprintable() else string[0]

    return f"{key}={_JSON_STRING.sub(single_quoted, json.dumps(value, default=str))}"
