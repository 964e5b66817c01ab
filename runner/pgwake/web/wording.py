"""The database writes for people in psql. This puts its messages in the terms of the page. It changes no behaviour."""

import re

from pgwake.web.times import Clock

_UTC_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?(?= UTC\b)")
_SENTENCE_END = re.compile(r"(?<=[.;]) (?=[A-Z])")
_HAS_SQL = re.compile(r"\b(?:select|update|insert into) .*\bwake\.|\bwake\.\w+\(|\b(?:use|call) wake\.")
_WITH_A_BUTTON = {re.compile(r"First select wake\.resume\(-?[0-9]+\)\."): "Resume it first."}


def with_local_times(text: str, clock: Clock) -> str:
    return re.sub(f"({_UTC_TIME.pattern}) UTC", lambda time: clock.exact(f"{time[1]}+00:00"), text)


def message(text: str, clock: Clock) -> str:
    """A message quotes names and values as JSON does."""
    return with_local_times(re.sub(r'\\(["\\])', r"\1", text), clock)


def hint(text: str, clock: Clock) -> str:
    """Without the sentences that say what to type in psql."""
    for in_psql, on_the_page in _WITH_A_BUTTON.items():
        text = in_psql.sub(on_the_page, text)
    return message(" ".join(part for part in _SENTENCE_END.split(text) if not _HAS_SQL.search(part)), clock)
