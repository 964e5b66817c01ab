"""The steps of an install or an upgrade. `pgwake migrate` runs them, and `pgwake sql` prints them."""

from dataclasses import dataclass
from pathlib import Path

from pgwake.install import schema
from pgwake.install.quoting import literal


@dataclass(frozen=True)
class Step:
    name: str
    sql: str
    only_if: str | None = None  # a condition in SQL


def from_file(file: Path, only_if: str | None = None) -> Step:
    return Step(file.name, file.read_text(encoding="utf-8"), only_if)


def before_migrations() -> list[Step]:
    return [from_file(schema.BOOKKEEPING)]


def after_migrations(*, pg_cron: bool) -> list[Step]:
    """Loads sql/. Schema cron is loaded if it is asked for, or is already there."""
    begin, *others = schema.sql_files()
    return [
        from_file(begin),
        *(Step(file.name, f"call wake._load($load${from_file(file).sql}$load$);") for file in others),
        *(from_file(file, None if pg_cron else schema.HAS_CRON) for file in schema.cron_files()),
        Step("name this version", f"comment on table wake._yoyo_version is {literal(schema.stamp())};"),
    ]
