"""HTML pages that need no other file, no network and no script, in which text stays text."""

import base64
import html
from collections.abc import Iterable, Sequence

from surefoot.core.errors import one_line

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 68rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h1 { font-size: 1.6rem; margin-bottom: 0; }
h2 { font-size: 1.2rem; margin: 2.2rem 0 0.5rem; }
.table { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: 0.3rem 1.4rem 0.3rem 0; }
th { border-bottom: 2px solid #1c2430; }
td { border-bottom: 1px solid #dde2e8; }
img, video { max-width: 100%; }
figure { display: inline-block; width: 20rem; max-width: 100%; margin: 0 1rem 1rem 0;
         vertical-align: top; }
code { font-size: 0.85em; overflow-wrap: anywhere; }
figcaption, small { color: #566170; font-size: 0.85rem; }
pre { background: #f4f6f9; padding: 1rem; white-space: pre-wrap; }
.bar { background: #2563b0; height: 0.9rem; margin-top: 0.3rem; }
.note { background: #fff6df; border-left: 4px solid #e0a100; padding: 0.4rem 0.8rem; }
"""


class Markup(str):
    """HTML made here. Every other string is escaped on its way into the page."""


def page(title: str, body: Iterable[str]) -> str:
    """A whole page, headed by its title."""
    head = [
        Markup('<meta charset="utf-8">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        Markup('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", title),
        tag("style", Markup(_STYLE)),
    ]
    parts = tag("head", *head), tag("body", tag("h1", title), *body)
    return f"<!DOCTYPE html>\n{tag('html', *parts, lang='en')}\n"


def note(text: str) -> str:
    """A paragraph that stands out."""
    return tag("p", text, **{"class": "note"})


def tag(name: str, *children: str, **attributes: str) -> Markup:
    """An element."""
    opening = name + "".join(f' {key}="{html.escape(text)}"' for key, text in attributes.items())
    inner = "".join(c if isinstance(c, Markup) else html.escape(one_line(c)) for c in children)
    return Markup(f"<{opening}>" if name == "img" else f"<{opening}>{inner}</{name}>")


def section(heading: str, content: Iterable[str]) -> list[str]:
    """A heading and its content, unless that is empty."""
    parts = list(content)
    return [tag("h2", heading), *parts] if any(parts) else []


def table(rows: Sequence[Sequence[str]]) -> str:
    """A table whose first row is its head, or nothing if it has no other."""
    if len(rows) < 2:
        return ""
    head = tag("thead", tag("tr", *(tag("th", text) for text in rows[0])))
    body = tag("tbody", *(tag("tr", *(tag("td", text) for text in row)) for row in rows[1:]))
    return tag("div", tag("table", head, body), **{"class": "table"})


def data_url(content: bytes, media_type: str) -> str:
    """An address that holds the file itself."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
