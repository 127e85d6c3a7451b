"""The routes, behind the guard."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from ..c_api import Runtime
from ..device import BrollyDevice
from ..embedding_model import EmbeddingModel
from ..errors import BrollyError
from ..language_model import LanguageModel
from .completions import Completions
from .embeddings import Embeddings
from .guard import Access, Guard
from .protocol import ApiError, ModelRequest, json_response

_Endpoint = Callable[[Request], Awaitable[Response]]
_POSTS = ("/v1/chat/completions", "/v1/completions", "/v1/embeddings")


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.scope['path']:.200}"
        return ApiError(error.status_code, message).response()
    return (error if isinstance(error, ApiError) else ApiError(500, "brolly failed")).response()


@contextlib.contextmanager
def application(
    model: LanguageModel | EmbeddingModel, device: BrollyDevice, name: str, access: Access
) -> Iterator[ASGIApp]:
    card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "brolly"}
    with contextlib.ExitStack() as stack:
        runtime = stack.enter_context(contextlib.closing(Runtime(device)))
        posts: dict[str, _Endpoint]
        if isinstance(model, LanguageModel):
            completions = Completions(model, name)
            stack.callback(completions.worker.close)
            posts = {_POSTS[0]: completions.chat, _POSTS[1]: completions.text}
        else:
            embeddings = Embeddings(model, name)
            stack.callback(embeddings.runner.shutdown, cancel_futures=True)
            posts = {_POSTS[2]: embeddings.embed}

        async def wrong_kind(request: Request) -> Response:
            raise ApiError(400, f"{name} serves only {' and '.join(posts)}", param="model")

        async def list_models(request: Request) -> Response:
            return json_response({"object": "list", "data": [card]})

        async def show_model(request: Request) -> Response:
            ModelRequest(model=request.path_params["name"]).check_model(name)
            return json_response(card)

        async def health(request: Request) -> Response:
            try:
                # Any call fails once the GPU is lost.
                if device.is_gpu:
                    runtime.unused_memory()
            except BrollyError as error:
                raise ApiError(503, str(error)) from error
            answers = completions.worker.unfinished if isinstance(model, LanguageModel) else 0
            return json_response({"status": "ok", "unfinished_answers": answers})

        routes = [Route(path, posts.get(path, wrong_kind), methods=["POST"]) for path in _POSTS]
        routes += [Route("/v1/models", list_models), Route("/v1/models/{name:path}", show_model)]
        routes += [Route("/health", health)]
        handlers = dict.fromkeys((ApiError, HTTPException, Exception), _error_response)
        app: ASGIApp = Guard(Starlette(routes=routes, exception_handlers=handlers), access)
        if access.origins:
            app = CORSMiddleware(app, list(access.origins), ["GET", "POST"], ["*"])
        yield app
