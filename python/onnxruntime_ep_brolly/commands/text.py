"""Formatting that several commands share."""


def printable(text: str) -> str:
    """A model's names are anyone's text, and must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def size_text(count: float) -> str:
    for unit in ("KiB", "MiB"):
        if (count := count / 1024) < 1024:
            return f"{count:.1f} {unit}"
    return f"{count / 1024:.2f} GiB"
