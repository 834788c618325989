"""Users' text, and sizes and times, in the form that every view shows them."""


def printable(text: str) -> str:
    """Spell out control characters, which would otherwise act on a terminal or be refused by an XML parser."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shortened(text: str, longest: int) -> str:
    """Cut text that is too long to read."""
    return text if len(text) <= longest else f"{text[: longest - 1]}\N{HORIZONTAL ELLIPSIS}"


def size_text(count: int) -> str:
    """Return a number of bytes in a unit that suits it."""
    unit = min(3, max(count.bit_length() - 1, 0) // 10)
    return f"{count / 1024**unit:.4g} {('B', 'KiB', 'MiB', 'GiB')[unit]}"
