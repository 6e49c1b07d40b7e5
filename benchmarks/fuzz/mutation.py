"""Mangling a valid input in the ways that find faults in parsers."""

import random
from collections.abc import Sequence

_LONGEST = 999_000  # Just under the limit on a settings file.
_PIECES = (
    *"[]{}(),:=.-+#&*!|>?'\"\\/%@~;_ \t\r\n\0",
    *(
        "\ufeff",
        "\xa0",
        "\u2028",
        "\x1b",
        "\udce9",
        "²",
        "٣",
        "é",
        "1e999",
        "-1",
        "0",
        "nan",
        "inf",
    ),
    *(
        "null",
        "true",
        "[]",
        "{}",
        "&a ",
        "*a",
        "<<: ",
        "? ",
        "- ",
        "---\n",
        '"""',
        "0x",
        "1_",
        ".py",
    ),
    *("!!binary ", "!!set ", "!!omap ", "!!float ", "!!int ", "!!timestamp ", "2024-13-45", "-v"),
    *("2024-01-02", "%YAML 1.1\n---\n", "type", "kwargs", "$types", "9" * 30, "..", "sep=;\n"),
)


def mutated(samples: Sequence[str], generator: random.Random) -> str:
    """One of `samples`, after a few changes. Now and then a part is repeated very many times."""
    text = generator.choice(samples)
    for _ in range(generator.choice((1, 1, 2, 3, 6))):
        start = generator.randint(0, len(text))
        end = min(start + generator.choice((0, 1, 2, 5, 20)), len(text))
        other = generator.choice(samples)
        options = {
            "": 3,
            generator.choice(_PIECES): 12,
            other[generator.randint(0, len(other)) :][:30]: 3,
            text[start:end] * 2: 2,
        }
        (middle,) = generator.choices(list(options), list(options.values()))
        if generator.random() < 0.01:
            middle *= generator.choice((40, 5000, 400_000))
        text = (text[:start] + middle + text[end:])[:_LONGEST]
    return text
