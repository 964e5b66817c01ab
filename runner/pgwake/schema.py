"""The database's side of the package: the migrations and the files of sql/."""

from collections.abc import Set
from pathlib import Path

from pgwake.errors import Error, printable

_PACKAGE = Path(__file__).resolve().parent
ROOT = _PACKAGE / "_database" if (_PACKAGE / "_database").is_dir() else _PACKAGE.parent.parent


def _files(folder: str) -> list[Path]:
    files = sorted((ROOT / folder).glob("*.sql"))
    if not files:
        raise Error(f"{ROOT / folder} holds no SQL files, so this installation is broken. Install pgwake again.")
    return files


def migration_files() -> list[Path]:
    return _files("migrations")


def sql_files() -> list[Path]:
    """In load order."""
    return _files("sql")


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
