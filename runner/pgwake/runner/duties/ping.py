"""`--ping`: a GET that tells a dead-man's switch that the runner is alive. Its URL is a secret."""

import asyncio
import re

import httpx

from pgwake.kinds import http_client
from pgwake.runner.log import Log

_PATIENCE = 10.0  # seconds
_HEADERS = {"User-Agent": "pgwake", "Accept-Encoding": "identity"}
# Healthchecks.io and Uptime Kuma can answer 200 to a ping that they have not counted.
_NOT_COUNTED = re.compile(rb'\s*(?:OK \((not found|rate limited)\)|\{\s*"ok"\s*:\s*false)')


async def _refusal(response: httpx.Response) -> str | None:
    start = b""
    async for chunk in response.aiter_raw():
        start += chunk
        if len(start) > 100:
            break
    match = _NOT_COUNTED.match(start)
    return match and f"the service did not count the ping ({(match[1] or b'not ok').decode()}). Check the URL."


class Ping:
    def __init__(self, url: str, log: Log) -> None:
        self._url = http_client.parse_url(url, "--ping (or PGWAKE_PING)")
        self._client = http_client.new_client("cannot use --ping")
        self._log = log

    async def send(self, seconds: float) -> None:
        """Takes `seconds` at most. A failure is logged, not raised."""
        seconds = max(min(seconds, _PATIENCE), 0)
        try:
            async with asyncio.timeout(seconds), self._client.stream("GET", self._url, headers=_HEADERS) as response:
                failure = await _refusal(response) if response.is_success else http_client.standard_status(response)
        except TimeoutError:
            failure = f"no response within {seconds:.2g} seconds"
        except Exception as error:
            failure = http_client.cause_without_url(error)
        if failure:
            self._log.warning("ping_failed", error=failure)
