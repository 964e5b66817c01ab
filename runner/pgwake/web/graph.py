"""Lays out a flow from left to right, with each step in a column after all its parents."""

import itertools
import statistics
from collections import defaultdict
from dataclasses import dataclass
from unicodedata import east_asian_width

from pgwake.web import templating
from pgwake.web.database import Row

HEIGHT = 52  # of a job's box, in pixels
_NARROWEST, _LETTER, _PADDING = 176, 8, 26
_LONGEST_NAME = 80  # characters
_ACROSS, _DOWN, _MARGIN = 52, 16, 4

Stop = tuple[int, int]
"""A job's id and a column. In a later column than the job's own, it is a gap through which the job's arrows pass."""


@dataclass(frozen=True)
class Box:
    job: Row
    name: str
    x: int
    y: float
    width: int
    parents: list[Row]


@dataclass(frozen=True)
class Graph:
    boxes: list[Box]
    arrows: list[str]
    """SVG paths."""
    width: int
    height: float
    box_height: int = HEIGHT


def _parents(jobs: list[Row]) -> dict[int, list[Row]]:
    """Only earlier jobs count as parents, so that even a broken flow has no cycle."""
    earlier: dict[str, Row] = {}
    parents = {}
    for job in jobs:
        parents[job["job_id"]] = [earlier[entry] for entry in dict.fromkeys(job["after"] or []) if entry in earlier]
        earlier |= {str(job["job_id"]): job, job["name"]: job}
    return parents


def _name(job: Row) -> str:
    """Long names tend to differ at their ends, so the middle goes first."""
    name = templating.label(job["name"], job["job_id"])
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME // 2]}…{name[1 - _LONGEST_NAME // 2 :]}"


def _width(name: str) -> int:
    letters = sum(1.7 if east_asian_width(char) in "WF" else 1.3 if char.isupper() else 1 for char in name)
    return max(_NARROWEST, round(letters * _LETTER) + _PADDING)


def lay_out(jobs: list[Row]) -> Graph:
    """`jobs` are the rows of wake.flow, which lists parents first."""
    parents = _parents(jobs)
    column: dict[int, int] = {}
    routes: list[list[Stop]] = []
    for job_id, its_parents in parents.items():
        ids = [parent["job_id"] for parent in its_parents]
        column[job_id] = max((column[parent] + 1 for parent in ids), default=0)
        for parent in ids:
            routes.append([*((parent, at) for at in range(column[parent], column[job_id])), (job_id, column[job_id])])

    before: dict[Stop, set[Stop]] = {stop: set() for stop in column.items()}
    for route in routes:
        for one, following in itertools.pairwise(route):
            before.setdefault(following, set()).add(one)
    stops = defaultdict(list)
    for stop in before:
        stops[stop[1]].append(stop)

    def room(stop: Stop) -> int:
        return (HEIGHT if column[stop[0]] == stop[1] else 0) + _DOWN

    # Each column is centred, and sorted by the height of what leads to it, which keeps most arrows from crossing.
    height = max(sum(map(room, in_column)) for in_column in stops.values())
    middle: dict[Stop, float] = {}
    for _, in_column in sorted(stops.items()):
        y = (height - sum(map(room, in_column))) / 2
        for stop in sorted(in_column, key=lambda stop: statistics.fmean([middle[one] for one in before[stop]] or [0])):
            middle[stop] = y + room(stop) / 2
            y += room(stop)

    widths = [max(_width(_name(job)) for job in jobs if column[job["job_id"]] == at) for at in sorted(stops)]
    lefts = list(itertools.accumulate((width + _ACROSS for width in widths), initial=_MARGIN))

    def path(route: list[Stop]) -> str:
        pieces = [f"M{lefts[route[0][1] + 1] - _ACROSS} {middle[route[0]]}"]
        for one, following in itertools.pairwise(route):
            x = lefts[following[1]]
            pieces.append(f"H{x - _ACROSS}C{x - _ACROSS // 2} {middle[one]} {x - _ACROSS // 2} {middle[following]}")
            pieces.append(f" {x - 8} {middle[following]}h6")
        return "".join(pieces)

    boxes = [
        Box(job, _name(job), lefts[stop[1]], middle[stop] - HEIGHT / 2, widths[stop[1]], parents[job["job_id"]])
        for job, stop in zip(jobs, column.items(), strict=True)
    ]
    return Graph(boxes, [path(route) for route in routes], lefts[-1] - _ACROSS + _MARGIN, height)
