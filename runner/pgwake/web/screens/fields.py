"""The fields of the job form: one for each column that a person defines. The database decides what is valid."""

import hashlib
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Field:
    column: str
    label: str
    type: str = "text"
    help: str = ""
    example: str = ""
    """Shown in an empty field: the column's default, or else a value to copy from."""
    rows: int = 0
    """The height of a field that takes several lines."""
    choices: tuple[str, ...] = ()

    @property
    def as_text(self) -> str:
        """SQL for what the field shows of job j."""
        forms = {
            "text[]": "pg_catalog.array_to_string(j.{}, E'\\n')",
            "jsonb": "pg_catalog.jsonb_pretty(nullif(j.{}, '{{}}'))",
            # With no offset, which would be the wrong one once somebody has changed the month.
            "timestamptz": "pg_catalog.regexp_replace(j.{}::timestamp::text, ':00$', '')",
            "interval": "pg_catalog.ltrim(j.{}::text, '@ ')",
        }
        return f"coalesce({forms.get(self.type, 'j.{}::text').format(self.column)}, '')"

    def tidied(self, text: str) -> str:
        """A browser changes the line breaks of what it sends back, and drops them from a field of one line."""
        text = re.sub("\r\n?", "\n", text)
        return text if self.rows else text.replace("\n", "")

    def fingerprint(self, text: str) -> str:
        """The form carries this for each value that it showed, which tells later whether the field was edited."""
        return hashlib.sha256(self.tidied(text).encode()).hexdigest()[:32]

    def value(self, text: str) -> str | list[str] | None:
        """What to store. None stands for the column's default."""
        text = self.tidied(text)
        if not text.strip():
            return None
        if self.type == "text[]":
            return [line.strip() for line in text.split("\n") if line.strip()]
        return text if self.rows else text.strip()


_A_TIME = "YYYY-MM-DD HH:MM"
_IN_ITS_ZONE = "In the job's time zone, unless it ends in an offset."

FIELDS = {
    field.column: field
    for field in (
        Field("name", "Name", help="Optional, and unique."),
        Field("kind", "Kind", help="sql, shell, http, wake.gate, or the name of a Python handler.", example="sql"),
        Field("command", "Command", help="The SQL, the shell line or the URL.", rows=5),
        Field("schedule", "Schedule", help="A cron line such as 0 3 * * *, or an interval such as every 5 minutes."),
        Field("timezone", "Time zone", help="A name such as Europe/Berlin.", example="UTC"),
        Field("next_due_at", "Run once at", "timestamptz", _IN_ITS_ZONE, _A_TIME),
        Field("after", "After", "text[]", "The jobs that it follows, one on each line.", rows=2),
        Field("run_when", "Run when", help="How those must have ended.", choices=("succeeded", "failed", "always")),
        Field("starts_at", "Starts at", "timestamptz", _IN_ITS_ZONE, _A_TIME),
        Field("ends_at", "Ends at", "timestamptz", _IN_ITS_ZONE, _A_TIME),
        Field("skip_during", "Skip during", "text[]", "Calendars of wake.blackouts, one on each line.", rows=2),
        Field("spread", "Spread", "interval", "Start each run up to this long after its slot, as in 10 minutes."),
        Field("timeout", "Timeout", "interval", "How long one attempt may take, as in 10 minutes."),
        Field("max_retries", "Retries", "int", "How often to try again after a failure.", "3"),
        Field("retry_delay", "Retry delay", "interval", "The wait before the first retry.", "10 seconds"),
        Field(
            "misfire", "Missed slots", help="Run once for them, skip them, or run all.", choices=("once", "skip", "all")
        ),
        Field("misfire_grace", "Grace", "interval", "How late a slot may be before it counts as missed.", "1 minute"),
        Field("queue", "Queue", example="default"),
        Field("priority", "Priority", "int", "From -100 to 100. Higher goes first.", "0"),
        Field("owner", "Owner", "name", "The role that it runs as. By default, this page's own."),
        Field("dedupe_key", "Dedupe key", help="Keeps one-offs from piling up."),
        Field("args", "Args", "jsonb", "JSON: a handler's arguments, or the kind's options.", "{}", rows=3),
    )
}

# Each way in which a job can get its turn: its words, and the field that it needs.
WHEN = {
    "schedule": ("Repeatedly", "schedule"),
    "once": ("Once, later", "next_due_at"),
    "now": ("Once, right now", None),
    "after": ("Following other jobs", "after"),
    "manual": ("Only when asked", None),
}

PRESETS = {
    "Every 5 minutes": "*/5 * * * *",
    "Hourly": "0 * * * *",
    "Nightly": "0 3 * * *",
    "Weekdays": "0 7 * * mon-fri",
    "Weekly": "0 3 * * sun",
    "Monthly": "0 3 1 * *",
}

# The groups that stay folded until they are needed.
FOLDED = {
    "Dates, calendars and spread": ["starts_at", "ends_at", "skip_during", "spread"],
    "Retries and missed slots": ["timeout", "max_retries", "retry_delay", "misfire", "misfire_grace"],
    "Queue, owner and args": ["queue", "priority", "owner", "dedupe_key", "args"],
}

# Words that stand for a column in the database's messages.
_OTHER_WORDS = {
    "a job of kind": "command",
    "calendar": "skip_during",
    "owned by": "owner",
    "step": "after",
    "each other": "after",
}


def named_in(message: str, edited: list[str]) -> str | None:
    """The field that a refusal is about: the first that it names, apart from in the values that it quotes."""
    columns = {column: column for column in FIELDS} | _OTHER_WORDS
    unquoted = re.sub(r'"((?:[^"\\]|\\.)*)"', lambda m: m[1] if m[1] == "after" else "", message)
    named = [columns[word] for word in re.findall(rf"\b(?:{'|'.join(columns)})\b", unquoted)]
    return next(iter([column for column in named if column in edited] or named), None)


def with_labels(text: str) -> str:
    """Calls a column by its field's label, apart from in quoted values."""
    columns = "|".join(column for column in FIELDS if "_" in column)
    return re.sub(rf'"[^"]*"|\b({columns})\b', lambda m: f"“{FIELDS[m[1]].label}”" if m[1] else m[0], text)
