"""Each recipe of docs/recipes.md has the effect that the page promises, for a role with write access."""

import re
from datetime import date, timedelta
from pathlib import Path

import pytest

import pgwake

PAGE = (Path(__file__).parent.parent / "docs/recipes.md").read_text(encoding="utf-8")


def blocks(heading):
    return re.findall(r"(?s)```sql\n(.*?)```", PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0])


@pytest.fixture
def app(db, clock, member):
    writer = member("write")
    db.execute(f"grant create on schema public to {writer.role}")
    db.execute("select wake.grant_access(%s, 'run')", writer.role)
    return writer


def sweep(app):
    pgwake.run_once(app.dsn)
    return app.column("select error from wake.runs where status <> 'succeeded'")


def test_partitions_are_made_ahead_and_dropped_when_they_are_old(app, clock):
    def days():
        names = app.column("select inhrelid::regclass::text from pg_inherits where inhparent = 'readings'::regclass")
        return sorted(name.removeprefix("readings_") for name in names)

    def week_from(first):
        return [f"{first + timedelta(n):%Y%m%d}" for n in range(8)]

    app.execute(*blocks("Partition upkeep"))
    assert sweep(app) == []
    assert days() == week_from(date(2027, 1, 4))
    app.execute("insert into readings values ('2027-01-04', 1), ('2027-01-11', 2)")
    app.execute("create table readings_0_archive partition of readings for values from (minvalue) to ('2020-01-01')")

    clock.set("2027-02-10 01:00Z")
    assert sweep(app) == []

    assert days() == ["0_archive", "20270111", *week_from(date(2027, 2, 10))]
    assert app.column("select value from readings") == [2]


def test_a_purge_commits_in_batches_each_night(app, clock):
    app.execute(*blocks("Batch purges"))
    app.execute("""
        insert into sessions select n, '2027-01-05 02:59Z' from generate_series(1, 69) n;
        insert into sessions values (0, '2027-01-05 03:01Z')""")

    for night, left, result in ("05", [0], {"rows": 69, "batches": 3}), ("06", [], {"rows": 1, "batches": 1}):
        clock.set(f"2027-01-{night} 03:00Z")
        assert not any(sweep(app))
        assert app.column("select id from sessions") == left
        assert app.value("select wake.result('purge')") == result


def test_the_etl_loads_each_missed_day_holds_back_a_bad_one_and_loads_it_once_mended(app, clock):
    def totals():
        return dict(app.rows("select extract(day from day)::int, total from daily_sales"))

    flow, backfill = blocks("A nightly ETL")
    app.execute(flow)
    app.execute("""
        insert into orders values ('2027-01-04', 'tea', 1), ('2027-01-04', 'tea', 2), ('2027-01-05', 'tea', -5),
                                  ('2027-01-06', 'tea', 7), ('2027-01-07', 'tea', 9)""")
    clock.set("2027-01-07 12:00Z")
    for _ in range(3):
        failures = sweep(app)
    assert len(failures) == 1 and "a negative amount" in failures[0]
    assert totals() == {4: 3, 6: 7}

    app.execute("update orders set amount = abs(amount)")
    assert app.value(backfill) == 3
    assert sweep(app) == failures
    assert totals() == {4: 3, 5: 5, 6: 7}


def test_each_customer_gets_one_digest_of_what_came_in_a_quarter_of_an_hour(app, clock):
    app.execute(*blocks("One digest for each customer"))
    app.execute("insert into notifications (customer_id, line) values (7, 'a'), (8, 'b'), (7, 'c')")
    clock.advance("14 minutes")
    app.execute("insert into notifications (customer_id, line) values (7, 'd')")
    assert app.rows("table wake.due") == []

    clock.advance("1 minute")
    assert sweep(app) == []
    assert sorted(app.rows("table outbox")) == [(7, "a\nc\nd"), (8, "b")]

    app.execute("insert into notifications (customer_id, line) values (7, 'e')")
    clock.advance("15 minutes")
    assert sweep(app) == []
    assert sorted(app.rows("table outbox")) == [(7, "a\nc\nd"), (7, "e"), (8, "b")]
