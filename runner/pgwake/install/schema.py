"""The database's side of the package: the migrations and the files of sql/."""

import hashlib
import re
from collections.abc import Set
from pathlib import Path

from pgwake.errors import Error, printable

_PACKAGE = Path(__file__).resolve().parent.parent
ROOT = _PACKAGE / "_database" if (_PACKAGE / "_database").is_dir() else _PACKAGE.parent.parent
BOOKKEEPING = _PACKAGE / "install/bookkeeping.sql"

# True where schema cron is ours. It reads the catalog, since a name lookup fails in a schema that is closed to us.
HAS_CRON = (
    "exists (select from pg_catalog.pg_proc"
    " where proname = '_pgwake_access' and pronamespace = pg_catalog.to_regnamespace('cron'))"
)
IS_INSTALLED = "select 1 where pg_catalog.to_regclass('wake._yoyo_migration') is not null"
APPLIED = "select migration_id from wake._yoyo_migration"
_CRON_FOLDER = "pg_cron/"


def _broken(what: str) -> Error:
    return Error(f"{what}, so this installation is broken. Install pgwake again.")


def migration_files() -> list[Path]:
    files = sorted((ROOT / "migrations").glob("*.sql"))
    if not files:
        raise _broken(f"{ROOT / 'migrations'} holds no SQL files")
    return files


def _manifest(*, cron: bool) -> list[Path]:
    """The first word of each line of the manifest that is not a comment names a file."""
    manifest = ROOT / "sql/manifest.txt"
    if not manifest.is_file():
        raise _broken(f"{manifest} is missing")
    names = re.findall(r"(?m)^[^#\s]+", manifest.read_text(encoding="utf-8"))
    return [ROOT / "sql" / name for name in names if name.startswith(_CRON_FOLDER) == cron]


def sql_files() -> list[Path]:
    """In load order."""
    return _manifest(cron=False)


def cron_files() -> list[Path]:
    """The optional schema cron, in load order."""
    return _manifest(cron=True)


def stamp() -> str:
    """Names this version of sql/. A load leaves it as the comment on wake._yoyo_version."""
    text = "".join(file.read_text(encoding="utf-8") for file in [*sql_files(), *cron_files()])
    return f"pgwake sql {hashlib.sha256(text.encode()).hexdigest()[:16]}"


def pending(applied: Set[str]) -> list[str]:
    return [file.stem for file in migration_files() if file.stem not in applied]


def require_current(applied: Set[str]) -> None:
    """A newer database is fine for a runner: releases only add to the interface."""
    if not applied:
        raise Error("pgwake is not installed in this database. Run: pgwake migrate")
    if missing := pending(applied):
        raise Error(f"the schema is outdated: it lacks {', '.join(missing)}. Run: pgwake migrate")


def refuse_newer(applied: Set[str]) -> None:
    """Loading this version's functions over a later version's would downgrade them."""

    if unknown := sorted(applied - {file.stem for file in migration_files()}):
        raise Error(f"the database is newer than this pgwake: it has {printable(unknown[-1])}. Upgrade pgwake.")
