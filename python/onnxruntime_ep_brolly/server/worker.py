"""The thread that runs the generation loop, and its link to the server's event loop."""

import asyncio
import queue
import threading
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..completion import Completion
from ..language_model import PIECE_SECONDS
from ..scheduler import Scheduler

# Sending a piece takes the interpreter from the generation loop, so all streams share this rate.
_PIECES_A_SECOND = 1000


class Piece(NamedTuple):
    # Which of a request's completions it is from.
    choice: int
    text: str
    is_last: bool


class Job:
    """A request's completions. The worker owns each until its last piece has come."""

    def __init__(self, completions: Sequence[Completion], *, streams: bool) -> None:
        self.completions = completions
        self.streams = streams
        self.pieces: asyncio.Queue[Piece] = asyncio.Queue()
        self.loop = asyncio.get_running_loop()


@dataclass
class _Entry:
    job: Job
    choice: int
    last_piece_at: float = 0


class Worker:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        # A job with whether it is wanted, or None to end the thread.
        self._inbox: queue.SimpleQueue[tuple[Job, bool] | None] = queue.SimpleQueue()
        self._entries: dict[Completion, _Entry] = {}
        # Those that the last step ran. Their pieces go out during the next.
        self._advanced: list[Completion] = []
        self._stepped_at = 0.0
        self._thread = threading.Thread(target=self._run, name="generation", daemon=True)
        self._thread.start()

    @property
    def unfinished(self) -> int:
        return len(self._entries)

    def start(self, job: Job) -> None:
        self._inbox.put((job, True))

    def cancel(self, job: Job) -> None:
        self._inbox.put((job, False))

    def close(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    def _take(self, job: Job, is_wanted: bool) -> None:
        for choice, completion in enumerate(job.completions):
            if is_wanted:
                self._entries[completion] = _Entry(job, choice)
                self._scheduler.add(completion)
            elif self._entries.pop(completion, None):
                completion.cancel()

    def _due_pieces(self) -> list[tuple[Job, Piece]]:
        advanced = [completion for completion in self._advanced if completion in self._entries]
        now, pieces = time.perf_counter(), []
        # A few pieces in every step go out while the device works, where a burst would hold it up.
        spare, self._stepped_at = (now - self._stepped_at) * _PIECES_A_SECOND, now
        for completion in sorted(advanced, key=lambda c: self._entries[c].last_piece_at):
            entry, is_last = self._entries[completion], completion.finish_reason is not None
            is_due = entry.job.streams and now >= entry.last_piece_at + PIECE_SECONDS and spare > 0
            text = completion.take_text() if is_last or is_due else ""
            if text or is_last:
                entry.last_piece_at, spare = now, spare - 1
                pieces.append((entry.job, Piece(entry.choice, text, is_last)))
        return pieces

    def _send_due_pieces(self) -> None:
        try:
            self._send(self._due_pieces())
        except Exception as error:
            self._fail_all(error)

    def _send(self, pieces: list[tuple[Job, Piece]]) -> None:
        for job, piece in pieces:
            if piece.is_last:
                del self._entries[job.completions[piece.choice]]
        # Waking the event loop costs a system call, so a step's pieces share one.
        if pieces and not (loop := pieces[0][0].loop).is_closed():
            loop.call_soon_threadsafe(_deliver, pieces)

    def _fail_all(self, error: Exception) -> None:
        """After a fault in this package, clients get an error and do not wait for ever."""
        traceback.print_exception(error)
        for completion in self._entries:
            completion.fail(error)
        self._send([(entry.job, Piece(entry.choice, "", True)) for entry in self._entries.values()])

    def _run(self) -> None:
        while True:
            while not (self._entries and self._inbox.empty()):
                if (message := self._inbox.get()) is None:
                    return
                self._take(*message)
            try:
                self._advanced = self._scheduler.step(self._send_due_pieces)
            except Exception as error:
                self._fail_all(error)


def _deliver(pieces: list[tuple[Job, Piece]]) -> None:
    for job, piece in pieces:
        job.pieces.put_nowait(piece)
