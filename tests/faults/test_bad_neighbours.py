"""One bad row or one locked row never stops the others, and a command cannot part its effects from its result."""

import pytest

from support.database import utc
from support.ledger import Ledger

POISON = [
    {"schedule": ""},
    {"schedule": "0 0 30 2 *"},
    {"schedule": "*" * 100_000},
    {"schedule": "every 1e400 seconds"},
    {"timezone": "Mars/Olympus"},
    {"timezone": ""},
    {"misfire": "sometimes"},
    {"misfire": "skip", "misfire_grace": "-170000000 years"},
    {"misfire": "skip", "misfire_grace": "170000000 years"},
    {"misfire": "all", "next_due_at": "4713-01-01 BC"},
    {"misfire": "all", "next_due_at": "4713-01-01 BC", "schedule": "every 1 second"},
    {"next_due_at": "294276-12-31 00:00Z"},
    {"next_due_at": "infinity"},
    {"next_due_at": "-infinity"},
    {"execute_at": "infinity"},
    {"execute_at": "-infinity"},
    {"execute_at": "4713-01-01 BC"},
    {"execute_at": "294276-12-31 00:00Z"},
    {"last_executed_at": "infinity", "created_at": "-infinity", "updated_at": "infinity"},
    {"timeout": "-170000000 years"},
    {"timeout": "170000000 years"},
    {"timeout": "5000000 years -1799999999 days"},
    {"retry_delay": "5000000 years -1799999999 days"},
    {"misfire": "skip", "misfire_grace": "5000000 years -1799999999 days"},
    {"_hand_backs": 2**31 - 1},
    {"retry_delay": "-170000000 years"},
    {"retry_delay": "170000000 years"},
    {"retries": 2**31 - 1, "max_retries": 2**31 - 1},
    {"retries": 2**31 - 2, "max_retries": 2**31 - 1},
    {"retries": -(2**31), "max_retries": -1},
    {"status": "running"},
    {"status": "running", "_run_id": 2**63 - 1, "_phase": "running", "_cause": "?", "_occurrence": "infinity"},
    {"status": "unheard of"},
    {"command": None},
    {"args": "[" * 2000 + "]" * 2000},
    {"args": "1e100000"},
    {"args": '{"transaction": []}'},
    {"owner": ""},
    {"owner": "long gone", "kind": "shell"},
    {"queue": "line\nbreak \x1b[2J"},
]


@pytest.mark.parametrize("error", [None, "boom"], ids=["succeeding", "failing"])
def test_no_value_in_a_row_stops_the_scan_the_leases_or_the_results(db, clock, error):
    for values in POISON:
        for schedule in ("* * * * *", None):
            db.insert_without_triggers(**{"schedule": schedule, "next_due_at": clock.now} | values)
    healthy = db.insert(schedule="* * * * *", max_retries=0)

    for minute in range(5):
        clock.advance("1 minute")
        runs = db.rows("select run_id, job_id from wake.scan('test', 100)")
        [own] = [run for run in runs if run.job_id == healthy.id]
        assert own.run_id not in db.heartbeat(*runs)
        reported = [run for run in runs if minute % 2 or run is own]  # the other leases expire
        db.execute("select wake.finish_many(%s, %s)", [run.run_id for run in reported], [error] * len(reported))
        db.execute("select wake.next_scan_in(); select count(*) from wake.due; select count(*) from wake.problems")

    assert [run.status for run in healthy.runs] == ["failed" if error else "succeeded"] * 5


def test_no_value_in_a_row_makes_its_job_silent(db, clock):
    for values in [*POISON, {"status": "failed"}]:
        for schedule in ("* * * * *", None):
            db.insert_without_triggers(**{"schedule": schedule} | values)

    for _ in range(3):
        clock.advance("1 minute")
        db.execute("select wake.finish(run_id) from wake.scan('test', 100)")

    silent = db.rows(
        """select j::text from wake.jobs j
           where not (schedule is null and status in ('succeeded', 'failed'))
             and id not in (select job_id from wake.runs)
             and id not in (select job_id from wake.problems where job_id is not null)
             and id not in (select job_id from wake.job_status where next_run_at > wake.now())"""
    )
    assert silent == []


@pytest.mark.parametrize("no_time", [None, "-infinity"])
def test_more_strays_than_one_scan_adopts_do_not_fire_either(db, clock, no_time):
    with db.conn.transaction():
        db.execute("set local session_replication_role = replica")
        db.execute(
            "insert into wake.jobs (schedule, command, next_due_at) "
            "select '0 9 * * *', 'select 1', %s::timestamptz from generate_series(1, 250)",
            no_time,
        )

    assert [db.scan() for _ in range(3)] == [[], [], []]
    assert db.column("select distinct next_due_at from wake.jobs") == [utc("2027-01-04 09:00")]


def test_no_value_in_a_row_stops_a_runner(db, pgwake):
    for values in POISON:
        db.insert_without_triggers(**{"schedule": "@yearly", "next_due_at": "2020-01-01"} | values)
    healthy = db.insert()

    log = pgwake.sweep("--allow", "shell", "--max-jobs", 200)

    assert healthy.status == "succeeded"
    assert "Traceback" not in log and "scan_failed" not in log


@pytest.mark.parametrize(
    "open_transaction",
    [
        "select from wake.jobs where name is distinct from 'healthy' for update",
        "delete from wake.jobs where name is distinct from 'healthy'",
        "delete from wake.history",
        "delete from wake.events",
        "delete from wake.runners",
        "update wake.settings set retention = '1 day'",
        "select from receipts for update",
    ],
)
def test_a_users_open_transaction_never_makes_a_runner_wait(db, clock, open_transaction):
    db.execute("create table receipts (job_id bigint references wake.jobs on delete cascade)")
    db.execute("insert into receipts values (%s)", db.insert().id)
    healthy = db.insert(name="healthy", schedule="@monthly", execute_at=clock.now)
    db.insert(name="other", schedule="@monthly", execute_at=clock.now)
    db.sweep()
    clock.advance("20 days")
    db.scan()  # the runs are past their retention now, and are kept as their jobs' latest
    db.execute("insert into receipts values (%s)", db.insert().id)
    db.execute("select wake.requeue('other')")
    db.finish(next(run for run in db.scan() if run.name is None))
    db.insert_without_triggers(name="stray", schedule="@daily")
    clock.advance("20 days")
    db.connect().execute(f"begin; {open_transaction}")
    db.execute("set statement_timeout = '3s'")

    [run] = [run for run in db.scan() if run.job_id == healthy.id]

    assert db.heartbeat(run) == []
    assert db.finish(run)
    assert healthy.status == "pending"


def test_a_locked_jobs_result_is_recorded_at_once_and_settled_later(db, clock):
    job = db.insert()
    [run] = db.scan()
    user = db.connect()
    user.execute(f"begin; update wake.jobs set name = 'renamed' where id = {job.id}")
    db.execute("set statement_timeout = '3s'")

    assert db.heartbeat(run) == []
    assert db.finish(run)
    assert [run.status for run in job.runs] == ["succeeded"]

    user.execute("commit")
    clock.advance("1 hour")
    assert db.scan() == []
    assert job.status == "succeeded"


WAYS_OUT = [
    "commit",
    "END",
    "/* a /* nested */ comment */ commit and chain",
    "select 1 -- a comment that a carriage return ends\r; commit",
    "select E'\\'', '\\'; commit; select '\\'",
    "select E'a'\n'\\''; commit; select ''",
    "select 1 as a$b$; commit; select 1 as c$b$",
    "select 1 as begin, 2 as atomic; commit",
    "create function begin(atomic int) returns int return 1; commit",
    "create function f() returns int begin atomic select 1 as case; end; commit",
    "create function g() returns table (begin int) language sql as 'select 1'; commit",
    "\f\vcommit",
    "prepare transaction 'kept'",
    "do 'begin commit; end'",
    "call commits()",
    "select wake.finish(current_setting('wake.run_id')::bigint)",
]


def test_a_command_that_must_be_atomic_cannot_commit_its_way_out(db, pgwake):
    Ledger(db)
    db.execute("create procedure commits() language plpgsql as 'begin commit; end'")
    effect = "insert into ledger values (null, null, current_setting('wake.run_id')::bigint)"

    def add(name, rest, transaction=True):
        return db.insert(name=name, command=f"{effect}; {rest}", args={"transaction": transaction}, max_retries=0)

    atomic = [add(way_out, f"{way_out}; select 1 / 0") for way_out in WAYS_OUT]
    harmless = add("harmless", "select 1")
    not_atomic = add("not atomic", "commit; select 1 / 0", transaction=False)

    pgwake.sweep()

    with_effects = db.column("select r.job_name from ledger l left join wake.runs r on r.id = l.run_id order by 1")
    assert with_effects == ["harmless", "not atomic"]
    assert (harmless.status, not_atomic.status) == ("succeeded", "failed")
    assert {job.status for job in atomic} == {"failed"}
