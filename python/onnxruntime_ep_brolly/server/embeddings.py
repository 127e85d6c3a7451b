"""/v1/embeddings."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from ..device import ORT_ERRORS
from ..embedding_model import EmbeddingModel
from ..errors import BrollyError
from .protocol import ApiError, EmbeddingRequest, blaming, check_characters, json_response

_FAILURES: tuple[type[Exception], ...] = (BrollyError, MemoryError, *ORT_ERRORS)


class Embeddings:
    def __init__(self, model: EmbeddingModel, name: str) -> None:
        self._model = model
        self._name = name
        self._size = model.embed([model.encode("a")]).shape[1]
        # Requests take turns on the device, a batch at a time.
        self.runner = ThreadPoolExecutor(1, "embedding")

    def _prepare(self, data: bytes) -> tuple[EmbeddingRequest, list[list[int]]]:
        body = EmbeddingRequest.parse(data)
        body.check_model(self._name)
        if body.dimensions not in (None, self._size):
            raise ApiError(400, f"dimensions: this model has {self._size}", param="dimensions")
        texts = [body.input] if isinstance(body.input, str) else body.input
        for text in texts:
            check_characters(text, self._model.max_tokens, "input")
        with blaming("input"):
            return body, list(map(self._model.encode, texts))

    def _response(self, body: EmbeddingRequest, vectors: dict[int, Any], tokens: int) -> Response:
        data = []
        for index, vector in sorted(vectors.items()):
            is_packed = body.encoding_format == "base64"
            embedding = (
                base64.b64encode(vector.tobytes()).decode() if is_packed else vector.tolist()
            )
            data.append({"object": "embedding", "index": index, "embedding": embedding})
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return json_response({"object": "list", "data": data, "model": self._name, "usage": usage})

    async def embed(self, request: Request) -> Response:
        body, texts = await run_in_threadpool(self._prepare, request.state.body)
        vectors: dict[int, Any] = {}
        for indices in self._model.batches(texts):
            work = self.runner.submit(self._model.embed, [texts[index] for index in indices])
            try:
                vectors.update(zip(indices, await asyncio.wrap_future(work), strict=True))
            except _FAILURES as error:
                raise ApiError(500, str(error)) from error
        return await run_in_threadpool(self._response, body, vectors, sum(map(len, texts)))
