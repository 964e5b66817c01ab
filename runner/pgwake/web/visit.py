"""What a screen works with: the request, a transaction, panels that load by themselves, and the templates."""

import concurrent.futures
import re
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

import psycopg
from starlette.exceptions import HTTPException

from pgwake.errors import Error
from pgwake.web import failure, templating, wording
from pgwake.web.database import Database, Row, Session
from pgwake.web.sharing import Shared, Work
from pgwake.web.times import Clock, known_zone

PAGE_TIMEOUT = 5  # seconds, for each query that a page waits for
PANEL_TIMEOUT = 20  # seconds, for each query of a panel
_PAGE_THREADS, _PANEL_THREADS, _FULL_SCAN_THREADS = 4, 3, 2

# All in seconds.
_PANEL_WAIT, _REFRESH_WAIT = 0.2, 0.5  # this long after its start, a page goes out without a panel
_SLOW = 0.025  # a page does not wait at all for a full scan that took this long last time
_PANEL_REUSE = 2  # how old a panel may be in a refresh, unless it is costly
_VERY_COSTLY = 0.5  # a panel that took this long is reused even for a person who has just asked for the page

_ABOUT = """
select pg_catalog.current_database() as database, current_user as role, wake.now() as now,
       wake._may_edit() as writes, exists (select from wake.settings where paused) as is_paused"""


class Site:
    """What all requests share. `samples` is SQL that the overview offers to run."""

    def __init__(self, dsn: str | None, read_only: bool = False, samples: str | None = None) -> None:
        self.read_only = read_only
        self.samples = samples
        self.zones: list[str] = []
        """Those that the database knows, once a form has needed them."""
        self.database = Database(dsn, _PAGE_THREADS + _PANEL_THREADS + _FULL_SCAN_THREADS)
        self.pages = Shared(_PAGE_THREADS, "page")
        self.panels = Shared(_PANEL_THREADS, "panel")
        self.full_scans = Shared(_FULL_SCAN_THREADS, "full-scan")
        self.full_scan_costs: dict[Hashable, float] = {}

    def close(self) -> None:
        for shared in (self.pages, self.panels, self.full_scans):
            shared.drop_abandoned(seconds=0)
        self.database.close()

    def forget_all(self) -> None:
        for shared in (self.pages, self.panels, self.full_scans):
            shared.forget_all()


@dataclass(frozen=True)
class Address:
    """All that a page depends on, apart from the database. Tabs with the same address share their refreshes."""

    root: str
    path: str
    query: tuple[tuple[str, str], ...]
    zone: str

    def url(self, path: str, /, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return f"{self.root}{path}?{given}" if given else f"{self.root}{path}"

    def changed(self, **query: object) -> str:
        """This address with some of its parameters changed."""
        return self.url(self.path, **(dict(self.query) | query))


@dataclass(frozen=True)
class Page:
    html: bytes
    status: int = 200
    is_complete: bool = True


@dataclass(frozen=True)
class Done:
    """A change was made. The browser goes on to `path`, and shows the messages there."""

    path: str
    message: str
    """Empty if it turned out that there was nothing to change."""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Panel:
    """Data that may take long. With neither a value nor a failure, it is still loading."""

    value: Any = None
    failure: "failure.Failure | None" = None
    age: float = 0


@dataclass
class Visit:
    site: Site
    address: Address
    db: Session
    path_values: Mapping[str, str]
    form: Mapping[str, str]
    messages: list[tuple[str, str]]
    """Each with its tone."""
    is_refresh: bool
    began: float
    _is_complete: bool = field(default=True, init=False)

    def __post_init__(self) -> None:
        self._not_awaited: set[Work] = set()
        self.query = dict(self.address.query)
        self.about = self.db.row(_ABOUT)
        self.clock = Clock(self.about["now"], self.address.zone)
        self.may_write: bool = self.about["writes"] and not self.site.read_only

    @property
    def id(self) -> int:
        """The id in the path."""
        if (number := as_id(self.path_values["id"])) is None:
            raise HTTPException(404)
        return number

    def id_parameter(self, name: str) -> int | None:
        if (given := self.query.get(name)) and as_id(given) is None:
            raise HTTPException(400, f"In this address, {name} must be an id.")
        return as_id(given or "")

    def choice(self, name: str, choices: Mapping[str, object] | list[str], default: str = "") -> str:
        if (given := self.query.get(name)) and given not in choices:
            raise HTTPException(400, f"In this address, {name} must be one of {', '.join(choices)}.")
        return given or default

    def use_zone(self, zone: str) -> None:
        """From here on, messages give their times on this clock."""
        self.clock = Clock(self.about["now"], known_zone(zone))

    def done(self, path: str, message: str) -> Done:
        """With what the database has had to say about the change."""
        warnings = [
            f"{templating.sentence(wording.message(text, self.clock))}. {wording.hint(hint, self.clock)}".strip()
            for text, hint in dict.fromkeys(self.db.notices)
        ]
        return Done(path, message, warnings[:5])

    def require_writing(self) -> None:
        if self.site.read_only:
            raise HTTPException(403, "This page was started as read-only, so it changes nothing.")
        if not self.may_write:
            raise HTTPException(
                403,
                f"The role {self.about['role']} may only read here. To let it change jobs, the role that installed "
                "pgwake can give it the level write, with wake.grant_access.",
            )

    def start(self, read: Callable[..., Any], *arguments: Hashable, is_full_scan: bool = False) -> Work:
        """Start `read(session, *arguments)` on a connection of its own, or join whoever has.

        A full scan reads a whole table. Those take turns apart from the other panels, and so never hold them up.
        """
        site, key = self.site, (read, arguments)
        shared = site.full_scans if is_full_scan else site.panels

        def compute() -> Any:
            with site.database.session(PANEL_TIMEOUT) as session:
                began = time.monotonic()
                try:
                    return read(session, *arguments)
                finally:
                    if is_full_scan:
                        site.full_scan_costs[key] = time.monotonic() - began

        reuse, costly = (_PANEL_REUSE, 0.0) if self.is_refresh else (0, _VERY_COSTLY)
        work = shared.get(key, compute, reuse, costly)
        shared.drop_abandoned()
        if site.full_scan_costs.get(key, 0) >= _SLOW:
            self._not_awaited.add(work)
        return work

    def panel(self, work: Work) -> Panel:
        """What has come of that work. If it is not ready, the page goes out without it, and the browser asks again."""
        wait = 0 if work in self._not_awaited else _PANEL_WAIT
        if "wait" in self.query:
            wait = PANEL_TIMEOUT + 1
        elif self.is_refresh:
            wait = _REFRESH_WAIT
        earlier = work.earlier
        concurrent.futures.wait([work.future], max(0, self.began + wait - time.monotonic()))
        if not work.future.done() or work.future.cancelled():
            self._is_complete &= self.is_refresh and earlier is not None
            if earlier is None:
                return Panel()
            work = earlier
        try:
            return Panel(value=work.future.result(), age=work.age)
        except (psycopg.Error, Error) as error:
            return Panel(failure=failure.of(error))

    def render(self, template: str, status: int = 200, /, **values: object) -> Page:
        shared: Row = {"about": self.about, "may_write": self.may_write, "messages": self.messages}
        shared |= {"clock": Clock(self.about["now"], self.address.zone), "job_clock": self.clock}
        values |= shared | {"address": self.address, "is_complete": self._is_complete}
        values["was_a_change"] = bool(self.form)
        return Page(templating.render(template, values), status, self._is_complete)


def as_id(text: str) -> int | None:
    return int(text) if re.fullmatch("-?[0-9]{1,19}", text) and -(2**63) <= int(text) < 2**63 else None
