"""The database writes for people in psql. This puts its messages in the terms of the page. It changes no behaviour."""

import re

from pgwake.web.times import Clock

_UTC_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?(?= UTC\b)")
_SENTENCE_END = re.compile(r"(?<=[.;]) (?=[A-Z])")
_HAS_SQL = re.compile(r"\b(?:select|update|insert into) .*\bwake\.|\bwake\.\w+\(|\b(?:use|call) wake\.")
_WITH_A_BUTTON = {re.compile(r"First select wake\.resume\(-?[0-9]+\)\."): "Resume it first."}


def _with_local_times(text: str, clock: Clock) -> str:
    return re.sub(f"({_UTC_TIME.pattern}) UTC", lambda time: clock.exact(f"{time[1]}+00:00"), text)


def prose(text: str, clock: Clock) -> str:
    """Prose quotes names as JSON does, but errors as they read. So its backslashes are left alone."""
    return _with_local_times(text.replace('\\"', '"'), clock)


def message(text: str, clock: Clock) -> str:
    """A message quotes names and values as JSON does."""
    return _with_local_times(re.sub(r'\\(["\\])', r"\1", text).replace(" gave_up: ", " gave up: "), clock)


def hint(text: str, clock: Clock) -> str:
    """Without the sentences that say what to type in psql."""
    for in_psql, on_the_page in _WITH_A_BUTTON.items():
        text = in_psql.sub(on_the_page, text)
    return message(" ".join(part for part in _SENTENCE_END.split(text) if not _HAS_SQL.search(part)), clock)
