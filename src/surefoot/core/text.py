"""Bytes to text: the one place that decides how a user's file is encoded."""

import io
import math
from typing import IO

_UTF_8 = ("ascii", "utf_8")
# Those that editors and spreadsheets save in, the commonest first.
_ENCODINGS = [
    *(*_UTF_8, "utf_16", "utf_32", "cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255"),
    *("cp1256", "cp932", "gb18030", "cp949", "cp950", "utf_16_le", "utf_16_be"),
]
_BLOCK_BYTES, _SAMPLE_BYTES = 2**10, 2**20


class TextFile(io.TextIOWrapper):
    """A file's text, without the NUL characters that padding or a power cut leaves."""

    def read(self, size: int | None = -1) -> str:
        """As for any file: it is empty only at the end."""
        while text := super().read(size):
            if kept := text.replace("\0", ""):
                return kept
        return ""


def find_encoding(file: IO[bytes]) -> str:
    """The likeliest encoding. It is UTF-8 whenever that fits, however odd the text then looks."""
    from charset_normalizer import CharsetMatch, from_bytes

    def rank(match: CharsetMatch) -> tuple[bool, float, int]:
        place = min(map(_ENCODINGS.index, match.could_be_from_charset))
        return _ENCODINGS[place] not in _UTF_8, match.chaos, place

    matches = from_bytes(
        _sample(file), threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    if not matches:
        raise UnicodeError("it is no text")
    return min(matches, key=rank).encoding


def is_unicode(encoding: str) -> bool:
    """Whether it is certain. A few words fit many code pages, so any of those is a guess."""
    return encoding.startswith(("ascii", "utf"))


def _sample(file: IO[bytes]) -> bytes:
    """The blocks that have more than ASCII. The library needs thrice the memory of what it gets."""
    sample = bytearray()
    while len(sample) < _SAMPLE_BYTES and (block := bytearray(file.read(_BLOCK_BYTES))):
        # It must not end within a character.
        while block[-1] > 0x7F and (more := file.read(4)):
            block += more
        if not block.isascii():
            sample += block
    return bytes(sample)
