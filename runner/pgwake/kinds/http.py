"""HTTP jobs: one request, with no redirects, that succeeds on a 2xx."""

import asyncio
import contextlib
import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from pgwake import exact_json, masking
from pgwake.errors import Error
from pgwake.kinds import http_client
from pgwake.kinds.base import OUTPUT_LIMIT, TaskKind, as_result, read_command, read_options
from pgwake.run import ENOUGH_OF_A_RESULT, Outcome, Run

DEFAULT_TIMEOUT = 30.0
"""The seconds that a whole request may take, when its job has no timeout."""

_FROM_VARIABLE = "env:"
_STANDARD_HEADERS = ("host", "content-length", "accept-encoding", "idempotency-key")

_is_token = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+").fullmatch
_is_header_value = re.compile(r"[\t\x20-\x7e]*").fullmatch


def _retry_after(headers: httpx.Headers) -> float | None:
    """The seconds that a response asks its client to wait. A date counts from the server's own clock."""
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return min(float(value), 1e9)
    until, now = _date(value), _date(headers.get("Date", "")) or datetime.now(UTC)
    return None if until is None else max((until - now).total_seconds(), 0)


def _date(text: str) -> datetime | None:
    with contextlib.suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


class Http(TaskKind):
    def __init__(self, listed_variables: Sequence[str]) -> None:
        super().__init__()
        self._secrets = {name: os.environ[name].strip() for name in listed_variables}
        self._patterns = {secret: masking.in_any_escaping(secret) for secret in self._secrets.values() if secret}
        # So many bytes more are read than are kept, so that no cut leaves half of a secret, however that is escaped.
        self._margin = 20 * max(map(len, self._patterns), default=0)
        self._client = http_client.new_client("cannot run http jobs")

    async def execute(self, run: Run) -> Outcome:
        command = read_command(run).strip()
        # A server can repeat any part of a URL, in any encoding. So if the URL is a secret, none of its words are kept.
        is_secret = command.startswith(_FROM_VARIABLE)
        options = read_options(run, {"method": str, "headers": dict, "body": object, "result": str})
        form = None if is_secret else options.get("result")
        wanted = ENOUGH_OF_A_RESULT if form else OUTPUT_LIMIT + 1
        request = self._request(run, options, self._url(command))
        try:
            async with asyncio.timeout(DEFAULT_TIMEOUT if run.timeout is None else None):
                response = await self._client.send(request, stream=True)
                async with contextlib.aclosing(response):
                    received = bytearray()
                    run._output_so_far = lambda: self._output(response, self._masked(received, request), is_secret)
                    content = await self._read_body(response, received, wanted)
        except TimeoutError:
            return Outcome(error=f"no complete response within {DEFAULT_TIMEOUT:g} seconds. Set the job's timeout.")
        except Exception as error:
            if is_secret:
                return Outcome(error=f"request to {command} failed: {http_client.cause_without_url(error)}")
            cause = f"request to {request.url.host} failed: {type(error).__name__}: {error}"
            return Outcome(error=self._redact(cause, request))
        finally:
            run._output_so_far = None

        status, output = self._output(response, b"", is_secret), self._output(response, content, is_secret)
        if 300 <= response.status_code < 400:
            return Outcome(error=f"{status}: redirects are not followed. Give the final URL.", output=output)
        if response.is_success:
            # A body that was cut must stay too large, whatever its charset.
            charset = "latin-1" if len(content) == ENOUGH_OF_A_RESULT else response.encoding or "utf-8"
            result = form and as_result(content.decode(charset, errors="replace"), form)
            return Outcome(output=output, result=result)
        return Outcome(error=status, output=output, retry_after=_retry_after(response.headers))

    def _url(self, command: str) -> httpx.URL:
        if not command.startswith(_FROM_VARIABLE):
            return http_client.parse_url(command, "the command")
        name = command.removeprefix(_FROM_VARIABLE)
        if name not in self._secrets:
            raise Error(f"the command needs the variable {name!r}. List it with the runner's --http-env.")
        return http_client.parse_url(self._secrets[name], f"the variable {name!r}")

    def _request(self, run: Run, options: dict[str, Any], url: httpx.URL) -> httpx.Request:
        body = options.get("body")
        method = options.get("method", "GET" if body is None else "POST")
        if not _is_token(method):
            raise Error(f"args.method {method!r} is not an HTTP method")

        # Uncompressed, since a small compressed response can unpack to any size.
        headers = httpx.Headers({"User-Agent": "pgwake", "Accept": "*/*", "Accept-Encoding": "identity"})
        headers["Idempotency-Key"] = run.idempotency_key
        if isinstance(body, str):
            headers["Content-Type"] = "text/plain; charset=utf-8"
        elif body is not None:
            headers["Content-Type"] = "application/json"
            body = exact_json.dumps(body, ensure_ascii=False)
        for name, value in options.get("headers", {}).items():
            headers[name] = self._header(name, value)
        return httpx.Request(method.upper(), url, headers=headers, content=body)

    def _header(self, name: str, value: Any) -> str:
        if isinstance(value, dict) and value.keys() <= {"env", "prefix"} and isinstance(value.get("env"), str):
            if value["env"] not in self._secrets:
                raise Error(
                    f"header {name!r} needs the variable {value['env']!r}. List it with the runner's --http-env."
                )
            value = f"{value.get('prefix', '')}{self._secrets[value['env']]}"
        elif isinstance(value, int | float | Decimal):
            value = exact_json.dumps(value)
        if not _is_token(name) or not isinstance(value, str) or not _is_header_value(value):
            raise Error(f'header {name!r} is not valid. Give one line of ASCII, or {{"env": "VARIABLE"}}.')
        return value.strip()

    def _output(self, response: httpx.Response, content: bytes, is_secret: bool) -> str:
        if is_secret:
            return http_client.standard_status(response)
        status = self._redact(f"HTTP {response.status_code} {response.reason_phrase}".strip(), response.request)
        body = content[:OUTPUT_LIMIT].decode(errors="replace") + "\n[the rest is cut]" * (len(content) > OUTPUT_LIMIT)
        return f"{status}\n{body}" if body else status

    async def _read_body(self, response: httpx.Response, received: bytearray, wanted: int) -> bytes:
        """Returns its start, masked. All of it is read, since a server may give up its work when the client leaves."""
        async for chunk in response.aiter_raw():
            received += chunk[: wanted + self._margin - len(received)]
        return self._masked(received, response.request, is_whole=True)[:wanted]

    def _masked(self, body: bytearray, request: httpx.Request, is_whole: bool = False) -> bytes:
        """A body that is still arriving may end in half of a secret, so its end is held back."""
        masked = self._redact(body.decode(errors="surrogateescape"), request).encode(errors="surrogateescape")
        return masked if is_whole else masked[: max(len(masked) - self._margin, 0)]

    def _redact(self, text: str, request: httpx.Request) -> str:
        """A trivial secret that was not sent can be there only by chance, and a gap would give it away."""
        own_headers = [value for name, value in request.headers.items() if name not in _STANDARD_HEADERS]
        for secret in sorted(self._patterns, key=len, reverse=True):
            if not masking.is_trivial(secret) or any(value.endswith(secret) for value in own_headers):
                text = self._patterns[secret].sub(lambda match: "*" * len(match[0].encode(errors="replace")), text)
        return text
