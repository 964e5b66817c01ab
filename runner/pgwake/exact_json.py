"""JSON whose numbers keep all their digits, as they do in PostgreSQL."""

import json
import re
import secrets
from collections.abc import Callable
from decimal import Decimal
from typing import Any

# The standard encoder cannot write a Decimal as a number. So it writes a marked string, which then loses its quotes.
_MARK = secrets.token_hex(16)
_MARKED = re.compile(f'"{_MARK}([^"]+)"')


def number(text: str) -> float | Decimal:
    """A float, unless that would be another number."""
    exact = Decimal(text)
    return exact if exact.is_finite() and Decimal(repr(float(text))) != exact else float(text)


loads = json.JSONDecoder(parse_float=number).decode
loads_as_written = json.JSONDecoder(parse_float=Decimal).decode
"""For values that are passed on, where 1.50 should stay 1.50."""


def _marked(value: object) -> str:
    if not isinstance(value, Decimal):
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
    if not value.is_finite():
        raise ValueError(f"{value} is not a finite number")
    return _MARK + (f"{value:f}" if abs(value.adjusted()) < 20_000 else str(value))


def dumps(value: object, otherwise: Callable[[object], str] | None = None, **options: Any) -> str:
    """`json.dumps`, which also takes a Decimal. `otherwise` makes a string of any other value that JSON lacks."""

    def default(part: object) -> str:
        return otherwise(part) if otherwise and not isinstance(part, Decimal) else _marked(part)

    return _MARKED.sub(r"\1", json.dumps(value, default=default, **options))
