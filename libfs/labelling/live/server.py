"""The web server of a session, which answers this machine's user and nobody else."""

import json
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, PlainTextResponse
from pydantic import BaseModel, Field

from libfs.data.boxes import row_image
from libfs.errors import LibfsError, UnreadableImageError
from libfs.labelling.answers import Answer, Status
from libfs.labelling.live.finishing import Finisher
from libfs.labelling.live.session import MOST_LISTED, Found, Session
from libfs.labelling.page import as_jpeg, render_page

_LOOPBACK = "127.0.0.1"
_SIDES = {"small": 400, "large": 2000}
_MOST_BYTES = 2**22
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class _Answer(BaseModel):
    status: Status
    labels: list[str] = []

    def plain(self) -> Answer:
        return Answer(self.status, tuple(sorted(set(self.labels))))


class _Change(BaseModel):
    id: int
    answer: _Answer | None


class _Sync(BaseModel):
    classes: list[str] = []
    answers: list[_Change] = []
    shown: Annotated[list[int], Field(max_length=MOST_LISTED)] = []


class _View(BaseModel):
    kind: Literal["round", "check", "search", "like", "class", "none", "skip"]
    fresh: bool = False
    text: Annotated[str, Field(max_length=1000)] = ""
    image: int = -1


class _Renaming(BaseModel):
    name: str
    new_name: str | None


class _Finish(BaseModel):
    sort: bool


@contextmanager
def serving(session: Session, finisher: Finisher, port: int) -> Iterator[str]:
    """Serve on the loopback address, and yield the URL with its token. Port 0 takes a free one."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise LibfsError(f"cannot listen on port {port}: it is in use or not allowed. Leave out --port.") from error
    token = secrets.token_urlsafe(24)
    app = _make_app(session, finisher)
    _guard(app, token)
    config = uvicorn.Config(app, log_config=None, log_level="error", ws="none", lifespan="off", proxy_headers=False)
    config.timeout_graceful_shutdown = 5
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listener]])
    with listener:
        thread.start()
        try:
            yield f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
        finally:
            server.should_exit = True
            thread.join()


def _guard(app: FastAPI, token: str) -> None:
    """The token travels in each URL. A cookie would also be sent to every other server on this machine."""

    @app.middleware("http")
    async def admit(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        own_origin = f"http://{request.headers['host']}"
        has_token = secrets.compare_digest(request.query_params.get("token", "").encode(), token.encode())
        if not has_token or request.headers.get("origin", own_origin) != own_origin:
            return PlainTextResponse("Open the address that `libfs label` printed, with its token.", 403)
        if int(request.headers.get("content-length", 0)) > _MOST_BYTES or "transfer-encoding" in request.headers:
            return PlainTextResponse("The request is too large.", 413)
        response = await proceed(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    # Any port will do, since a tunnel may bring the page to another one.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[_LOOPBACK, "localhost"], www_redirect=False)


def _make_app(session: Session, finisher: Finisher) -> FastAPI:
    # FastAPI can trace requests to a collector that the environment names. Their addresses hold the token.
    untraced: Any = dict.fromkeys(["tracing", "metrics", "logs", "auto_configure"], False)
    app = FastAPI(openapi_url=None, redirect_slashes=False, telemetry=untraced)
    decoding = threading.Semaphore(2)  # a large photo takes much memory
    app.add_exception_handler(LibfsError, lambda _, error: _reply({"error": f"Error: {error}"}, 409))

    @app.get("/")
    def page() -> Response:
        outputs, file = finisher.outputs, session.ledger.file
        names = {"labelsFile": file.name, "model": outputs.model, "predictions": outputs.predictions}
        names["copyTo"] = outputs.copy_to
        data = {"multiLabel": file.multi_label, "hasAnswers": bool(file.entries), "sort": outputs.sort}
        html = render_page("label", data | {key: str(name) for key, name in names.items()})
        return HTMLResponse(html.encode("utf-8", "replace"))

    @app.get("/picture/{image}")
    def picture(image: int, size: Literal["small", "large"] = "small") -> Response:
        """Images go by number, and only their decoded pixels leave. So no request can name or fetch a file."""
        if not 0 <= image < session.source_count:
            raise HTTPException(404)
        with decoding:
            try:
                pixels = row_image(session.pool.table, image, _SIDES[size], max_pixels=session.pool.settings.max_pixels)
            except UnreadableImageError as error:
                raise HTTPException(404) from error
        jpeg = as_jpeg(pixels, quality=85)
        return Response(jpeg, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @app.post("/sync")
    def sync(body: _Sync) -> Response:
        """The reply acknowledges the answers: they are on disk by then."""
        answers = {change.id: change.answer.plain() if change.answer else None for change in body.answers}
        refused = session.record(answers, body.classes)
        state = session.state() | {"refused": refused, "finishing": finisher.progress}
        return _reply(state | {"items": session.describe(body.shown)})

    @app.post("/view")
    def view(body: _View) -> Response:
        images, message, is_waiting = _find(session, body)
        return _reply({"items": session.describe(images), "message": message, "isWaiting": is_waiting})

    @app.post("/rename")
    def rename(body: _Renaming) -> Response:
        session.rename(body.name, body.new_name)
        return _reply({})

    @app.post("/finish")
    def finish(body: _Finish) -> Response:
        return _reply({"lines": finisher.request(sort=body.sort)})

    return app


def _find(session: Session, view: _View) -> Found:
    match view.kind:
        case "round":
            return session.round(fresh=view.fresh)
        case "check":
            return session.random_check()
        case "search":
            return session.search(view.text)
        case "like":
            return session.similar_to(view.image)
        case "class":
            return session.answered_as("label", view.text)
        case status:
            return session.answered_as(status)


def _reply(content: dict[str, Any], status: int = 200) -> Response:
    """In ASCII, which can also carry a name that is not Unicode."""
    return Response(json.dumps(content), status, media_type="application/json")
