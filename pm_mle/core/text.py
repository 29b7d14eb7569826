"""Users' text, made safe to show."""


def printable(text: object) -> str:
    """Text with its control characters spelt out, so that data cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def untypeset(html: str) -> str:
    """Some HTML in which a notebook leaves text between dollar signs as it is."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
