"""Users' text and numbers, made fit to show."""

import math
import re

# After a space or a sign that joins names, and before a bracket.
_BREAK = re.compile(r"(?<=[\s:_/*+])(?=\S)|(?<=,)(?=\D)|(?<=[^\s\[(])(?=\[)")


def printable(text: object) -> str:
    """Text with its control characters spelt out, so that data cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def unbreakable(text: str) -> list[str]:
    """A text in the pieces between which a line may break, so that no word is split."""
    return _BREAK.split(text)


def untypeset(html: str) -> str:
    """Some HTML in which a notebook leaves text between dollar signs as it is."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def digits_for(value: float, error: float) -> int:
    """Five significant digits, or as many more as show a value to two digits of its error."""
    if not (0 < error < math.inf and 0 < abs(value) < math.inf):
        return 5
    return min(max(math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2, 5), 15)
