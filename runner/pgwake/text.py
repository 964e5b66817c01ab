"""Makes a job's output or error fit to be stored."""

from psycopg._encodings import pg2pyenc


def clip(text: str) -> str:
    """Cuts a long text before it is sent, just as the database would on storing it."""
    return text if len(text) <= 65_536 else f"{text[:16_000]}\n[... cut ...]\n{text[-49_000:]}"


def storable(text: str, server_encoding: str) -> str:
    return escaped(clip(text), server_encoding)


def escaped(text: str, server_encoding: str) -> str:
    """Escapes what a database cannot hold: NULs, lone surrogates, and what its encoding lacks."""
    # SQL_ASCII stores whatever bytes it is sent. Python and PostgreSQL disagree on the East Asian encodings.
    is_east_asian = server_encoding.startswith(("EUC", "MULE"))
    codec = "ascii" if is_east_asian else pg2pyenc(server_encoding.replace("SQL_ASCII", "UTF8").encode())
    return text.replace("\0", "\\x00").encode(codec, "backslashreplace").decode(codec)
