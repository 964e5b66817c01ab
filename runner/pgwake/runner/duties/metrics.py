"""Makes one page of Prometheus text from the `wake.metrics()` of many databases."""

import re
from collections.abc import Mapping

_UP = [
    "# HELP pgwake_database_up Whether the runner is scanning this database, and could read its metrics.",
    "# TYPE pgwake_database_up gauge",
]
_SAMPLE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
_COMMENT = re.compile(r"# (HELP|TYPE) (\w+) .*")


def combined(texts: Mapping[str, str | None]) -> str:
    """`texts` has None for a database that could not be read. Prometheus wants each metric's samples together."""
    comments: dict[str, dict[str, str]] = {}
    samples: dict[str, list[str]] = {}
    up = list(_UP)
    for database, text in texts.items():
        label = 'database="' + database.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
        up.append(f"pgwake_database_up{{{label}}} {int(text is not None)}")
        for line in (text or "").split("\n"):
            if match := _COMMENT.fullmatch(line):
                comments.setdefault(match[2], {}).setdefault(match[1], line)
                samples.setdefault(match[2], [])
            elif match := _SAMPLE.fullmatch(line):
                metric, labels, value = match.groups()
                samples.setdefault(metric, []).append(f"{metric}{{{label}{',' + labels if labels else ''}}} {value}")
    lines = up + [line for metric in samples for line in (*comments.get(metric, {}).values(), *samples[metric])]
    return "\n".join(lines) + "\n"
