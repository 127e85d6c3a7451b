"""Times a running `brolly serve` as its clients see it, to set beside `brolly bench --batch`.

Each client streams answers of a fixed length to random prompts, one after another.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

# Below the size of any vocabulary.
TOKEN_IDS = 90


def ask(arguments: argparse.Namespace) -> tuple[float, int]:
    """The seconds until the first text, and the tokens of the answer."""
    body = {
        "prompt": random.choices(range(TOKEN_IDS), k=arguments.prompt_length),
        "min_tokens": arguments.steps,
        "max_tokens": arguments.steps,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    headers = {"Authorization": f"Bearer {os.environ.get('BROLLY_API_KEY', '')}"}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", arguments.port)) as connection:
        started = time.perf_counter()
        connection.request("POST", "/v1/completions", json.dumps(body), headers)
        response = connection.getresponse()
        first = response.readline()
        waited = time.perf_counter() - started
        *_, usage, _, _ = [b"", b"", b"", *(first + response.read()).split(b"\n\n")]
    if b'"usage"' not in usage:
        raise SystemExit(f"the server answered {response.status}: {first.decode()}")
    return waited, json.loads(usage.removeprefix(b"data: "))["usage"]["completion_tokens"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 64])
    parser.add_argument("--prompt-length", type=int, default=32)
    parser.add_argument("--steps", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for clients in arguments.clients:
        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(ask, [arguments] * clients))
            started = time.perf_counter()
            results = list(pool.map(ask, [arguments] * clients * arguments.rounds))
            seconds = time.perf_counter() - started
        waits, tokens = zip(*results, strict=True)
        print(
            f"{clients:3} clients: {sum(tokens) / seconds:9,.1f} tokens/s; first text after "
            f"{statistics.median(waits) * 1e3:.1f} ms (median), {max(waits) * 1e3:.1f} ms at most"
        )


if __name__ == "__main__":
    main()
