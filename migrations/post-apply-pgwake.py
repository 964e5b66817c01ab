"""Load sql/ after the migrations, when they are applied by a stock `yoyo apply`. It does not need pgwake's package."""

import hashlib
import re
from pathlib import Path
from typing import Any

from yoyo import step


def read(folder: Path, *, cron: bool) -> list[str]:
    manifest = folder / "manifest.txt"
    if not manifest.is_file():
        raise FileNotFoundError(f"no SQL files in {folder}: keep sql/ beside migrations/")
    names = re.findall(r"(?m)^[^#\s]+", manifest.read_text(encoding="utf-8"))
    return [(folder / name).read_text(encoding="utf-8") for name in names if name.startswith("pg_cron/") == cron]


def load_sql(connection: Any) -> None:
    folder = Path(__file__).resolve().parent.parent / "sql"
    engine, cron = read(folder, cron=False), read(folder, cron=True)
    cursor = connection.cursor()
    cursor.execute("select from pg_proc where proname = '_pgwake_access' and pronamespace = to_regnamespace('cron')")
    has_cron = cursor.rowcount > 0
    for text in [engine[0], *(f"call wake._load($load${text}$load$)" for text in engine[1:]), *cron * has_cron]:
        cursor.execute(text)
    stamp = hashlib.sha256("".join(engine + cron).encode()).hexdigest()[:16]  # the same as `pgwake migrate` leaves
    cursor.execute(f"comment on table wake._yoyo_version is 'pgwake sql {stamp}'")


steps = [step(load_sql)]
