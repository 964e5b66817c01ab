"""The ASGI application: its routes, and how a request reaches its screen."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from urllib.parse import parse_qsl, urlencode

import psycopg
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from pgwake.errors import ConnectionFailed, Error
from pgwake.web import failure, guard, once, templating, times
from pgwake.web.screens import actions, backfill, editing, job, jobs, mending, overview, runs, upcoming
from pgwake.web.visit import PAGE_TIMEOUT, PANEL_TIMEOUT, Address, Done, Page, Site, Visit

Screen = Callable[[Visit], Page | Done]

_SCREENS: list[tuple[str, str, Screen]] = [
    ("GET", "/", overview.show),
    ("POST", "/samples", overview.add_samples),
    ("POST", "/retry", mending.retry),
    ("POST", "/resume", mending.resume_scheduler),
    ("POST", "/resume-queue", mending.resume_queue),
    ("GET", "/jobs", jobs.show),
    ("GET", "/jobs/new", editing.new),
    ("POST", "/jobs/new", editing.create),
    ("POST", "/jobs/new/preview", editing.preview),
    ("GET", "/jobs/{id}", job.show),
    ("GET", "/jobs/{id}/edit", editing.edit),
    ("POST", "/jobs/{id}/edit", editing.save),
    ("POST", "/jobs/{id}/edit/preview", editing.preview),
    ("GET", "/jobs/{id}/events", job.show_events),
    ("GET", "/jobs/{id}/backfill", backfill.ask),
    ("POST", "/jobs/{id}/backfill", backfill.start),
    ("POST", "/jobs/{id}/backfill/preview", backfill.preview),
    ("GET", "/jobs/{id}/{action}", actions.ask),
    ("POST", "/jobs/{id}/{action}", actions.act),
    ("GET", "/runs", runs.show_all),
    ("GET", "/runs/{id}", runs.show_one),
    ("GET", "/upcoming", upcoming.show),
]

_REFRESH_REUSE = 2.5  # seconds; page.js asks every three
_MESSAGES_COOKIE = "pgwake_messages"
_LONGEST_MESSAGES = 3000  # bytes of that cookie


def app(dsn: str | None, *, authorize: guard.Authorize, read_only: bool = False) -> ASGIApp:
    """The page as an ASGI application, to mount under any path.

    `authorize` gets each Starlette request, and may be async. It returns True to let the request in, or a response,
    such as a redirect to a login, to send instead. Anything else refuses it. The page acts as the role in `dsn`.
    """
    if not callable(authorize):
        raise Error("authorize must be a function that takes a request, and returns True for those who may see jobs.")
    return build(Site(dsn, read_only), authorize)


def build(site: Site, authorize: guard.Authorize) -> ASGIApp:
    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        site.close()

    def route(method: str, path: str, screen: Screen) -> Route:
        async def endpoint(request: Request) -> Response:
            return await _answer(site, screen, request)

        return Route(path, endpoint, methods=[method])

    routes = [Route("/static/{name}", _static), *(route(*screen) for screen in _SCREENS)]
    handlers = dict.fromkeys([HTTPException, psycopg.Error, Error], _explain)
    return guard.Guard(Starlette(routes=routes, lifespan=lifespan, exception_handlers=handlers), authorize)  # type: ignore[arg-type]


async def _static(request: Request) -> Response:
    if request.path_params["name"] not in templating.STATIC:
        raise HTTPException(404)
    content, media_type = templating.STATIC[request.path_params["name"]]
    return Response(content, media_type=media_type, headers={"Cache-Control": "private, max-age=86400"})


def _address(request: Request) -> Address:
    path = request.scope["path"].removeprefix(request.scope.get("root_path", "").rstrip("/"))
    zone = times.known_zone(request.cookies.get("pgwake_zone"))
    return Address(guard.root_of(request), path, tuple(request.query_params.items()), zone)


async def _explain(request: Request, error: psycopg.Error | Error | HTTPException) -> Response:
    what = failure.of(error)
    values = {"address": _address(request), "failure": what, "was_a_change": request.method == "POST"}
    return HTMLResponse(templating.render("failure.html", values), what.status)


async def _answer(site: Site, screen: Screen, request: Request) -> Response:
    began = time.monotonic()
    address = _address(request)
    is_change = request.method == "POST"
    is_refresh = not is_change and "pgwake-refresh" in request.headers
    if any("\0" in value for _, value in address.query):
        raise HTTPException(400, "This address has a NUL character, which no name or value can have.")
    form = await guard.checked_form(request) if is_change else {}
    messages = [] if is_refresh else parse_qsl(request.cookies.get(_MESSAGES_COOKIE, ""))

    def visit() -> Page | Done:
        with site.database.session(PAGE_TIMEOUT, writes=is_change and not site.read_only) as db:
            this = Visit(site, address, db, request.path_params, form, messages, is_refresh, began)
            if not is_change:
                return screen(this)
            this.require_writing()
            return once.carry_out(screen, this)

    if is_refresh:
        future = site.pages.get(address, visit, _REFRESH_REUSE).future
    else:
        site.pages.forget(address)  # so that no refresh shows something older than this
        future = site.pages.threads.submit(visit)
    try:
        # The shield keeps a request that gives up from cancelling work that others wait for.
        answer = await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(future)), PANEL_TIMEOUT + PAGE_TIMEOUT)
    except TimeoutError:
        if not is_refresh:
            future.cancel()
        raise ConnectionFailed("PostgreSQL has stopped answering") from None

    if isinstance(answer, Done):
        site.forget_all()
        return _go_on(request, address, answer)
    if not answer.is_complete:
        site.pages.forget(address)
    response = guard.with_form_key(request, answer.html, answer.status)
    if messages:
        guard.set_cookie(response, request, _MESSAGES_COOKIE, "", max_age=0)
    return response


def _go_on(request: Request, address: Address, done: Done) -> Response:
    """After a change the browser loads another page, so that a reload does not repeat it."""
    response = RedirectResponse(address.url(done.path), 303)
    toned = [("good", done.message), *(("caution", text) for text in done.warnings)]
    messages = urlencode([(tone, templating.shortened(text, 500)) for tone, text in toned if text])
    guard.set_cookie(response, request, _MESSAGES_COOKIE, messages[:_LONGEST_MESSAGES], max_age=30)
    return response
