"""`brolly exec`."""

import argparse
import os
import signal
import subprocess
import sys

from ..redirect import variables_for

# As shells have them.
EXIT_CANNOT_RUN = 126
EXIT_NOT_FOUND = 127


def _become(program: list[str], environment: dict[str, str]) -> int:
    """Windows cannot replace a process, so there we wait, and leave Ctrl-C to the program."""
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, lambda number, frame: None)
        return subprocess.call(program, env=environment)
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    return os.execvpe(program[0], program, environment)


def run(arguments: argparse.Namespace) -> int:
    backend, device_id = arguments.device
    added = variables_for(backend, device_id, quiet=arguments.quiet, strict=arguments.strict)
    sys.stderr.flush()
    try:
        return _become(arguments.program, {**os.environ, **added})
    except OSError as error:
        print(f"brolly: cannot run {arguments.program[0]!r}: {error.strerror}", file=sys.stderr)
        return EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else EXIT_CANNOT_RUN
