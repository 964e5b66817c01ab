"""The templates and the static files. Templates escape every value, and none is ever marked as safe."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import jinja2

from pgwake.web import times, wording

_HERE = Path(__file__).parent
_TYPES = {
    "page.css": "text/css",
    "page.js": "text/javascript",
    "forms.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}

STATIC = {name: ((_HERE / "static" / name).read_bytes(), media_type) for name, media_type in _TYPES.items()}

# The style of each state of a job or a run: its colour, and the shape that says the same without colour.
_STYLES = {
    ("good", "tick"): ["succeeded"],
    ("bad", "cross"): ["failed", "failing", "timed_out", "lost"],
    ("bad", "warning"): ["invalid", "unscheduled"],
    ("busy", "play"): ["running"],
    ("busy", "clock"): ["due", "snoozed", "waiting_for_children"],
    ("busy", "again"): ["continuing", "continued"],
    ("caution", "clock"): ["waiting_for_signal"],
    ("caution", "again"): ["retrying"],
    ("caution", "pause"): ["disabled", "paused", "held"],
    ("caution", "dash"): ["skipped"],
    ("neutral", "clock"): ["waiting"],
}
_STYLE_OF = {state: style for style, states in _STYLES.items() for state in states}


def style(state: str) -> tuple[str, str]:
    return _STYLE_OF.get(state, ("neutral", "dash"))


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def label(name: str | None, job_id: int) -> str:
    return name if name and not name.isspace() else f"Job {job_id}"


_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters |= {
    "counted": times.counted,
    "duration": times.duration,
    "number": "{:,}".format,
    "prose": wording.prose,
    "sentence": sentence,
    "shortened": shortened,
    "span": times.span,
}
_environment.globals |= {
    "label": label,
    "style": style,
    # In the addresses of the static files, so that a browser may keep them until they change.
    "version": hashlib.sha256(b"".join(content for content, _ in STATIC.values())).hexdigest()[:10],
}


def render(template: str, values: Mapping[str, object]) -> bytes:
    return _environment.get_template(template).render(values).encode(errors="replace")
