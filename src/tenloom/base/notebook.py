"""How a notebook shows what is best read as Python."""


def repr_as_html(value: object) -> str:
    """Return `repr(value)` as highlighted code. A class makes this its `_repr_html_`."""
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import PythonLexer

    # With a background of its own, it reads the same in a light theme and a dark one.
    formatter = HtmlFormatter(noclasses=True, style="github-dark", prestyles="margin: 0; padding: 1em; color: #e6edf3")
    return str(highlight(repr(value), PythonLexer(), formatter))
