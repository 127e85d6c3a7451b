"""`brolly serve`."""

import argparse
import os
import signal
import socket
import sys
from pathlib import Path

import uvicorn

from ..device import BrollyDevice, find_device
from ..embedding_model import EmbeddingModel
from ..errors import BrollyError
from ..language_model import LanguageModel
from ..model_facts import ModelFacts
from ..model_source import find_model
from ..progress import status
from ..server.app import application
from ..server.guard import Access, is_loopback
from .weight_format import weight_format

DRAIN_SECONDS = 60
# After each run the generation loop waits for the interpreter, by default for up to 5 ms.
_SWITCH_SECONDS = 2e-4


def _bind(arguments: argparse.Namespace, has_key: bool) -> socket.socket:
    """A taken port shows before the model loads, but clients are refused until it has."""
    host, port = arguments.host.strip("[]"), arguments.port
    try:
        family, kind, protocol, _, address = min(
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        )
    except (OSError, UnicodeError) as error:
        raise BrollyError(f"--host {host!r} is not an address of this machine") from error
    if not (is_loopback(str(address[0])) or has_key or arguments.no_api_key):
        raise BrollyError(f"other machines can reach {host}, so give --api-key or --no-api-key")
    listener = socket.socket(family, kind, protocol)
    try:
        # On Windows this option would let two servers share a port.
        if sys.platform != "win32":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        listener.close()
        raise BrollyError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    return listener


def _load(
    arguments: argparse.Namespace, device: BrollyDevice, path: Path
) -> LanguageModel | EmbeddingModel:
    threads, parallel = arguments.threads, arguments.parallel
    if not ModelFacts(path).is_decoder():
        encoder = EmbeddingModel(path, device, pooling=arguments.pooling, threads=threads)
        if encoder.guesses_pooling:
            print("No file names this model's pooling; using --pooling mean", file=sys.stderr)
        return encoder
    if arguments.pooling:
        raise BrollyError(f"--pooling is for embedding models, and {path} is a decoder")
    try:
        model = LanguageModel(
            path, device, context=arguments.context, parallel=parallel, threads=threads
        )
    except MemoryError as error:
        raise BrollyError(f"{error}; lower --parallel or --context") from error
    if model.scheduler.slots < parallel:
        print("This model cannot be batched, so requests take turns", file=sys.stderr)
    return model


def run(arguments: argparse.Namespace) -> int:
    key = None if arguments.no_api_key else arguments.api_key or os.environ.get("BROLLY_API_KEY")
    with _bind(arguments, bool(key)) as listener:
        host, port = listener.getsockname()[:2]
        checks_host = not (key or arguments.no_api_key)
        origins = [origin.rstrip("/").lower() for origin in arguments.allow_origin or []]
        access = Access(key, origins, checks_host, arguments.parallel + arguments.queue)
        device = find_device(*arguments.device)
        form = weight_format(arguments, device.is_gpu)
        path = find_model(arguments.model, form, device=device, file=arguments.file)
        with status(f"Loading onto {device.name}"):
            model = _load(arguments, device, path)
        name = arguments.name or arguments.model
        with application(model, device, name, access) as app:
            config = uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_level="warning",
                access_log=False,
                proxy_headers=False,
                timeout_graceful_shutdown=DRAIN_SECONDS,
            )
            server = uvicorn.Server(config)
            # uvicorn raises the signal again once it has drained, and that is no failure.
            signal.signal(signal.SIGTERM, server.handle_exit)
            sys.setswitchinterval(_SWITCH_SECONDS)
            listener.listen(config.backlog)
            address = f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
            print(f"Serving {name} on {device.name} at {address}", file=sys.stderr, flush=True)
            server.run([listener])
    return 0
