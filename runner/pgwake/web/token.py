"""The login of `pgwake web`: a link with a token, which becomes a cookie."""

import hashlib
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from pgwake.web import guard

_LOCKED = """\
This page needs its token.

Open the link that pgwake printed when it started. It ends in ?token=...
The token is new at each start, unless PGWAKE_WEB_TOKEN sets it."""


class Token:
    def __init__(self, token: str, port: int) -> None:
        self._token = token
        self._cookie = f"pgwake_{port}"  # a browser has one set of cookies for all of a host's ports
        self._proof = hashlib.sha256(f"pgwake cookie {token}".encode()).hexdigest()

    async def authorize(self, request: Request) -> bool | Response:
        is_known = guard.same(request.cookies.get(self._cookie, ""), self._proof)
        given = request.query_params.get("token")
        if given is not None and request.method == "GET" and (is_known or guard.same(given, self._token)):
            return self._log_in(request)
        return is_known or guard.refuse(401, _LOCKED)

    def _log_in(self, request: Request) -> Response:
        """Goes on to the same address without the token, which so stays out of the address bar and of referrers."""
        path = "/" + quote(request.scope["path"].lstrip("/"))  # two slashes would name another host
        query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        response = RedirectResponse(f"{path}?{query}" if query else path, 303, guard.HEADERS)
        guard.set_cookie(response, request, self._cookie, self._proof)
        return response
