"""Every ```sql block of the README and the docs runs, unless `<!-- not run: reason -->` is the line before it."""

import re
import subprocess
from pathlib import Path

import pytest
from psycopg import sql

from support.servers import binaries

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ROLES = r"select rolname from pg_roles where rolname !~ '^pgwake_.*_[0-9a-f]{8}$'"  # apart from the fixtures' own


def script(page):
    """The page with all but its SQL blanked out, so that psql's line numbers are the page's."""
    lines, previous, fence, runs = [], "", None, False
    for line in page.splitlines():
        text = line.strip()
        if fence is None and (opening := re.match(r"(`{3,})\s*(\S*)", text)):
            fence = opening[1]
            runs = opening[2] == "sql" and not re.fullmatch(r"<!-- not run: .+ -->", previous)
            lines.append("")
        elif text == fence:
            lines.append(";" if runs else "")  # a block's last statement may lack its semicolon
            fence, runs = None, False
        else:
            lines.append(line if runs else "")
        previous = text
    assert fence is None, "a code block is never closed"
    return "\n".join(lines)


def test_only_sql_blocks_without_an_excuse_are_taken():
    page = "a\n```sql\nselect 1\n```\n<!-- not run: it loops -->\n```sql\nselect 2\n```\n```sh\nls\n```"

    assert script(page).split("\n") == ["", "", "select 1", ";", "", "", "", "", "", "", ""]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_sql_examples_of_a_page_run_in_order(db, page, tmp_path):
    (tmp_path / page.name).write_text(script(page.read_text(encoding="utf-8")), encoding="utf-8")
    roles_before = set(db.column(ROLES))
    try:
        psql = subprocess.run(
            [binaries() / "psql", "--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--file", page.name, "--dbname", db.dsn],
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
    finally:
        for role in set(db.column(ROLES)) - roles_before:  # roles outlive the page's database
            db.execute(sql.SQL("drop owned by {0} cascade; drop role {0}").format(sql.Identifier(role)))

    assert psql.returncode == 0, psql.stderr
