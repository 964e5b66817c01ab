"""Load sql/ after the migrations, when they are applied by a stock `yoyo apply`."""

from pathlib import Path
from typing import Any

from yoyo import step


def load_sql(connection: Any) -> None:
    folder = Path(__file__).resolve().parent.parent / "sql"
    files = sorted(folder.glob("*.sql"))
    if not files:
        raise FileNotFoundError(f"no SQL files in {folder}: keep sql/ beside migrations/")
    for file in files:
        connection.cursor().execute(file.read_text(encoding="utf-8"))


steps = [step(load_sql)]
