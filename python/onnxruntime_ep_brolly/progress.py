"""Tells a person at a terminal what is going on. Says nothing when stderr is piped."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Called with the bytes done so far and their total.
Progress = Callable[[int, int], None]

_ERASE_LINE = "\r\033[K"


def note(text: str) -> None:
    if sys.stderr.isatty():
        print(text, file=sys.stderr, flush=True)


@contextmanager
def status(text: str) -> Iterator[None]:
    """Shows one line while the block runs."""
    if not sys.stderr.isatty():
        yield
        return
    print(f"{text}...", end="", file=sys.stderr, flush=True)
    try:
        yield
    finally:
        print(_ERASE_LINE, end="", file=sys.stderr, flush=True)


@contextmanager
def byte_progress(label: str) -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    with tqdm(desc=label, unit="B", unit_scale=True, leave=False) as bar:

        def update(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield update
