"""Load sql/ after the migrations, when they are applied by a stock `yoyo apply`. It does not need pgwake's package."""

import hashlib
from pathlib import Path
from typing import Any

from yoyo import step


def read(folder: Path) -> list[str]:
    files = sorted(folder.glob("*.sql"))
    if not files:
        raise FileNotFoundError(f"no SQL files in {folder}: keep sql/ beside migrations/")
    return [file.read_text(encoding="utf-8") for file in files]


def load_sql(connection: Any) -> None:
    folder = Path(__file__).resolve().parent.parent / "sql"
    engine, cron = read(folder), read(folder / "pg_cron")
    cursor = connection.cursor()
    cursor.execute("select from pg_proc where proname = '_pgwake_access' and pronamespace = to_regnamespace('cron')")
    for text in engine + cron if cursor.rowcount else engine:
        cursor.execute(text)
    stamp = hashlib.sha256("".join(engine + cron).encode()).hexdigest()[:16]  # as pgwake.schema.stamp makes it
    cursor.execute(f"comment on table wake._yoyo_version is 'pgwake sql {stamp}'")


steps = [step(load_sql)]
