"""Users' text, and sizes and times, in a form to show to people."""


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


def duration_text(seconds: float) -> str:
    """Return a time in a unit that suits it."""
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "\N{MICRO SIGN}s")
    return f"{seconds * scale:.3g} {unit}"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun."""
    return f"{count} {noun}{'s' * (count != 1)}"
