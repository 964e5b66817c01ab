"""docs/tutorial.md, block by block under a real runner, with the outcomes that its text promises."""

import re
from pathlib import Path

import psycopg
import pytest

from support.database import eventually

PAGE = (Path(__file__).parent.parent / "docs/tutorial.md").read_text(encoding="utf-8")


def test_the_tutorial_leads_through_a_failure_a_flow_and_a_migration(db, pgwake):
    blocks = iter(re.findall(r"(?s)```sql\n(.*?)```", PAGE.replace("'1 second'", "'0'")))

    def type_in(count=1):
        for _ in range(count):
            db.conn.execute(next(blocks))

    def wait_for(query):
        eventually(lambda: db.rows(query))

    pgwake.start("run")
    type_in(2)
    wait_for("select from wake.problems where problem = 'failing'")
    assert '"quantity" does not exist' in db.value("select wake.why('count')")

    type_in(2)
    wait_for("select from wake.jobs where name = 'count' and last_error is null")
    assert db.value("select count(distinct scheduled_for) from wake.runs") == 1

    type_in(2)
    wait_for("select from wake.job_status where state = 'waiting_for_signal'")
    type_in(2)
    wait_for("select from wake.flow('count') where name = 'publish' and state = 'succeeded'")
    assert db.rows("table published") == db.rows("table takings") != []

    db.execute("update wake.settings set paused = true")
    type_in(3)
    last_block = next(blocks)
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState):
        db.conn.execute(last_block)
    db.execute("update wake.settings set paused = false")
    wait_for("select from wake.jobs where name = 'fill-total' and status = 'succeeded'")
    db.conn.execute(last_block)
    assert next(blocks, None) is None
