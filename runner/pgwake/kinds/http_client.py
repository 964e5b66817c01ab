"""What HTTP jobs and `--ping` share: a client, checking a URL, and errors that keep a URL secret."""

import os
import re
import socket
import ssl
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx

from pgwake.errors import Error


def parse_url(text: str, called: str) -> httpx.URL:
    """The errors say what the URL is `called`, and never quote it, since it may hold a token."""
    try:
        url = httpx.URL(text.strip())
        is_for_http = url.scheme in ("http", "https") and url.host
    except (httpx.InvalidURL, UnicodeError):
        raise Error(f"{called} is not a valid URL. Write it as https://host/path.") from None
    if not is_for_http:
        raise Error(f"{called} must be a URL that starts with http:// or https://")
    if not 0 <= (url.port or 0) <= 65535:
        raise Error(f"{called} has a port that is out of range. Give 1 to 65535.")
    return url


def standard_status(response: httpx.Response) -> str:
    """Without the server's own words, which may repeat the URL."""
    return f"HTTP {response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}".strip()


def cause_without_url(error: BaseException) -> str:
    """Why a request failed. An exception's message may quote the host or the response, so this uses only its codes."""
    name = type(error).__name__
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLError) and getattr(cause, "reason", None):
            return f"{name}: {cause.reason}"
        if isinstance(cause, socket.gaierror):
            return f"{name}: the host's name could not be looked up"
        if isinstance(cause, OSError) and cause.errno and not isinstance(cause, ssl.SSLError):
            return f"{name}: {os.strerror(cause.errno)}"
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    return name


def new_client(refusal: str) -> httpx.AsyncClient:
    """Neither a cookie nor a connection passes from one of its requests to the next. Errors start with `refusal`."""
    try:
        for name in os.environ.keys() & {"SSL_CERT_FILE", "SSL_CERT_DIR"}:  # OpenSSL may pass over a missing one
            os.stat(os.environ[name].split(os.pathsep)[0] or ".")
        return httpx.AsyncClient(
            timeout=None,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )
    except OSError as error:
        names, fix = _set_variables("SSL_CERT_(FILE|DIR)|SSLKEYLOGFILE"), f"{error.strerror}. Correct it, or unset it."
    except (httpx.InvalidURL, ValueError, ImportError):  # its message may quote a proxy's password
        names = _set_variables("(?i)(HTTPS?|ALL|NO)_PROXY")
        fix = "write a proxy as http://host:port, and only host names and single addresses in NO_PROXY."
    raise Error(f"{refusal}: {names} cannot be used: {fix}")


def _set_variables(pattern: str) -> str:
    return " or ".join(sorted(name for name, value in os.environ.items() if value and re.fullmatch(pattern, name)))
