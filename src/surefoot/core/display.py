"""How results show in a terminal and in a notebook."""

import html

from surefoot.core.errors import printable


class Shown:
    """A result that prints, and shows as a cell's value, in the words of its command."""

    def to_text(self) -> str:
        """What its command prints."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return printable(self.to_text())

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>'
