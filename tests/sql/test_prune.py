import pytest

from support.database import utc


def test_expired_history_goes_but_a_jobs_latest_run_stays_until_it_has_another(db, clock):
    job = db.insert(schedule="@yearly")

    def run_now():
        db.execute("select wake.requeue(%s)", job.id)
        return db.sweep()[0].run_id

    _, latest = run_now(), run_now()
    clock.advance("14 days")
    db.scan()
    assert len(job.runs) == 2

    clock.advance("1 s")
    db.scan()
    assert ([run.id for run in job.runs], job.events) == ([latest], [])

    latest = run_now()
    assert [run.id for run in job.runs] == [latest]


def test_finished_one_offs_are_pruned_with_their_runs_unless_they_have_a_name(db, clock):
    named, _ = db.insert(name="a"), db.insert()
    waiting = db.insert(next_due_at="2030-01-01")
    db.sweep()
    clock.advance("15 days")
    db.scan()

    assert db.column("select id from wake.jobs order by id") == [named.id, waiting.id]
    assert (db.column("select job_id from wake.runs"), db.rows("select * from wake.events")) == ([named.id], [])


def test_a_deleted_jobs_last_run_expires(db, clock):
    job = db.insert(name="a")
    db.sweep()
    clock.advance("15 days")
    db.scan()
    db.execute("select wake.unschedule('a')")
    db.scan()

    assert job.runs == []


def test_a_users_foreign_key_stops_neither_the_scan_nor_other_pruning(db, clock):
    held, _ = db.insert(), db.insert()
    db.execute(f"create table orders (job bigint references wake.jobs); insert into orders values ({held.id})")
    db.sweep()
    clock.advance("15 days")

    assert db.scan() == []
    assert db.column("select id from wake.jobs") == [held.id]


# The tables that are pruned, and the columns that a user's foreign key refers to.
TABLES = {"jobs": "id", "history": "id", "events": "at, id"}
HOLDS = {
    "a key": "alter table {table}_held add foreign key ({key}) references wake.{table}",
    "a deferred key": "alter table {table}_held add foreign key ({key}) references wake.{table} initially deferred",
    "a trigger that raises": "create trigger hold before delete on wake.{table} for each row execute function hold()",
    "a deferred trigger": """create constraint trigger hold after delete on wake.{table} initially deferred
                             for each row execute function hold()""",
    "a trigger that returns null": """create trigger hold before delete on wake.{table}
                                      for each row execute function hold('quietly')""",
}
HOLD = """
create function hold() returns trigger language plpgsql security definer as $$
declare
  held boolean;
begin
  execute format('select $1 in (select id from public.%s_held)', tg_table_name) into held using old.id;
  if not held then
    return old;
  elsif tg_nargs = 0 then
    raise 'an order needs it';
  end if;
  return null;
end
$$"""


def finish_one_offs(db, count):
    """Each leaves a row in wake.jobs, one in wake.history and one in wake.events."""
    db.execute("insert into wake.jobs (command, max_retries) select 'x', 0 from generate_series(1, %s::int)", count)
    db.execute("select wake.finish(run_id, 'boom') from wake.scan('test', %s::int)", count)


def ids(db, table):
    return db.column(f"select id from wake.{table} order by id")


@pytest.mark.parametrize("hold", HOLDS)
def test_rows_that_a_user_holds_are_passed_over_and_pruned_once_they_are_let_go(db, clock, hold):
    finish_one_offs(db, 5)
    db.execute(HOLD)
    for (table, key), held in zip(TABLES.items(), ["1", "2, 4", "1, 5"], strict=True):
        db.execute(f"create table {table}_held as select {key} from wake.{table} where id in ({held})")
        db.execute(HOLDS[hold].format(table=table, key=key))
    clock.advance("15 days")
    due = db.insert(name="due")

    assert [run.job_id for run in db.scan(lease="30 days")] == [due.id]
    assert [ids(db, table) for table in TABLES] == [[1, due.id], [1, 2, 4], [1, 5]]  # a job keeps its latest run

    db.execute("truncate jobs_held, history_held, events_held")
    clock.advance("25 hours")
    db.scan()
    db.scan()
    assert [ids(db, table) for table in TABLES] == [[due.id], [], []]


def test_more_held_rows_than_one_scan_looks_at_do_not_keep_later_ones_from_being_pruned(db, clock):
    finish_one_offs(db, 300)
    db.execute("create table orders (job bigint primary key references wake.jobs initially deferred)")
    db.execute("insert into orders select generate_series(1, 290)")
    clock.advance("15 days")

    for _ in range(3):
        db.scan()

    assert ids(db, "jobs") == list(range(1, 291))


def test_a_key_that_cascades_lets_its_rows_go(db, clock):
    finish_one_offs(db, 3)
    db.execute("create table orders (job bigint references wake.jobs on delete cascade); insert into orders values (2)")
    clock.advance("15 days")

    db.scan()

    assert (ids(db, "jobs"), db.rows("table orders")) == ([], [])


def test_a_large_table_whose_key_has_no_index_is_a_problem_and_is_not_read(db, clock):
    finish_one_offs(db, 3)
    db.execute("""
        create unlogged table orders (job bigint references wake.jobs, note char(900)) with (fillfactor = 10);
        insert into orders select null, '' from generate_series(1, 10100)""")  # one row to a block
    clock.advance("15 days")
    due = db.insert(name="due")

    assert [run.job_id for run in db.sweep()] == [due.id]
    assert (ids(db, "jobs"), ids(db, "events")) == ([1, 2, 3, due.id], [])
    assert "orders (job)" in db.value("select detail from wake.problems where problem = 'cannot_prune'")

    db.execute("create index on orders (job)")
    clock.advance("2 minutes")
    db.scan()
    assert (ids(db, "jobs"), db.rows("table wake.problems")) == ([due.id], [])


def test_a_slow_delete_that_is_cancelled_does_not_undo_the_scans_claims(db, clock):
    finish_one_offs(db, 1)
    db.execute("""
        create function crawl() returns trigger language plpgsql security definer as $$
        begin perform pg_cancel_backend(pg_backend_pid()), pg_sleep(60); return old; end $$;
        create trigger crawl before delete on wake.history for each row execute function crawl()""")
    clock.advance("15 days")
    due = db.insert(name="due")

    assert [run.job_id for run in db.scan()] == [due.id]
    assert (due.status, db.column("select problem from wake.problems")) == ("running", ["cannot_prune"])


@pytest.mark.parametrize("schedule", [None, "@yearly"])
@pytest.mark.parametrize("purge", ["select wake.scan('test')", "delete from wake.history"])
def test_a_success_that_waits_for_a_locked_row_outlives_its_history(db, clock, purge, schedule):
    db.execute("update wake.settings set retention = '2 s'")
    job = db.insert(name="once", schedule=schedule, next_due_at=clock.now)
    [run] = db.scan()
    user = db.connect()
    user.execute("begin; select from wake.jobs for update")
    db.execute("select wake.succeed(%s, 'done')", run.run_id)
    clock.advance("1 hour")
    db.execute(purge)
    assert job.status == "running"

    user.execute("commit")

    assert db.scan() == []
    assert (job.last_succeeded_at, job.retries, job.events) == (utc("2027-01-04 08:00"), 0, [])
