"""What every request passes first: who is asking, whether a change comes from the page itself, and the headers."""

import hmac
import inspect
import re
import secrets
from collections.abc import Callable
from urllib.parse import parse_qsl, quote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

Authorize = Callable[[Request], object]

LARGEST_FORM = 10 * 2**20  # bytes; a command and args of 1 MB each, percent-encoded, fit
_KEY_COOKIE = "pgwake_form_key"
# No user's text can match this, since its quotes are escaped.
_OWN_FIELDS = 'name="form_key" value="{}"><input type="hidden" name="once" value="{}"'

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Lets a request through to the page only if `authorize` agrees."""

    def __init__(self, page: ASGIApp, authorize: Authorize) -> None:
        self._page = page
        self._authorize = authorize

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] == "lifespan":
            await self._page(scope, receive, send)
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        elif refusal := await self._refusal(Request(scope)):
            # The application's own answer, such as its login form, is not held to the page's policy.
            await refusal(scope, receive, send)
        else:
            await self._page(scope, receive, send_with_headers)

    async def _refusal(self, request: Request) -> Response | None:
        try:
            is_async = inspect.iscoroutinefunction(self._authorize)
            verdict = self._authorize(request) if is_async else await run_in_threadpool(self._authorize, request)
            while inspect.isawaitable(verdict):
                verdict = await verdict
        except HTTPException as error:
            return PlainTextResponse(str(error.detail), error.status_code, error.headers)
        if isinstance(verdict, Response):
            return verdict
        return None if verdict is True else refuse(403, "You may not see this page. Log in to the application first.")


def refuse(status: int, text: str) -> Response:
    """An answer for somebody who may see nothing, not even the style sheet."""
    return PlainTextResponse(text + "\n", status, HEADERS)


def root_of(request: Request) -> str:
    """The path under which the page is mounted, without a slash at its end."""
    return quote(request.scope.get("root_path", "").rstrip("/"))


def set_cookie(response: Response, request: Request, name: str, value: str, max_age: int | None = None) -> None:
    is_secure = request.scope["scheme"] == "https"
    response.set_cookie(name, value, max_age, path=root_of(request) or "/", secure=is_secure, httponly=True)


def same(one: str, other: str) -> bool:
    return hmac.compare_digest(one.encode(), other.encode())


def _form_key(request: Request) -> str | None:
    key = request.cookies.get(_KEY_COOKIE, "")
    return key if re.fullmatch("[0-9a-f]{32}", key) else None


def with_form_key(request: Request, html: bytes, status: int) -> Response:
    """Pages are shared among browsers, so the browser's key and a mark of this very response are filled in last."""
    key = _form_key(request) or secrets.token_hex(16)
    filled = html.replace(_OWN_FIELDS.format("", "").encode(), _OWN_FIELDS.format(key, secrets.token_hex(16)).encode())
    response = Response(filled, status, media_type="text/html")
    if key != _form_key(request):
        set_cookie(response, request, _KEY_COOKIE, key)
    return response


def _comes_from_elsewhere(request: Request) -> bool:
    """By the browser's own word. Cookies do not tell apart two ports of one host, but these headers do."""
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    if origin := request.headers.get("origin"):
        return origin.partition("://")[2] != request.headers.get("host")
    return False


async def checked_form(request: Request) -> dict[str, str]:
    """The fields of a POST, if it was sent by one of the page's own forms."""
    if _comes_from_elsewhere(request):
        raise HTTPException(403, "This request came from another site, so nothing was changed.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_FORM:
            raise HTTPException(413, "This form is larger than 10 MB. A command and args may each have 1 MB.")
    try:
        form = dict(parse_qsl(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=200))
    except ValueError:
        raise HTTPException(400, "This is not a form in UTF-8, so nothing was changed.") from None
    key = _form_key(request)
    if key is None or not same(key, form.get("form_key", "")):
        raise HTTPException(403, "This form has expired, so nothing was changed. Go back, reload, and send it again.")
    return form
