"""`--listen HOST:PORT`, for the runner's metrics and for the page."""

import socket
from urllib.parse import urlsplit

from pgwake.errors import Error


def listen(address: str, usual_port: int) -> socket.socket:
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or parts.port is None or parts.netloc != address:
            raise ValueError
        family = socket.AF_INET6 if ":" in parts.hostname else socket.AF_INET
        listener = socket.create_server((parts.hostname, parts.port), family=family)
    except (ValueError, TypeError):
        examples = f"127.0.0.1:{usual_port}, 0.0.0.0:{usual_port} or [::1]:{usual_port}"
        raise Error(f"cannot listen on {address!r}. Write HOST:PORT, as in {examples}.") from None
    except OSError as error:
        raise Error(
            f"cannot listen on {address!r}: {error.strerror}. Give --listen a free port on an address of this host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for an ACK
    return listener
