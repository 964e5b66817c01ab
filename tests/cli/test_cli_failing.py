"""How `pgwake status` and `pgwake check` show failing jobs."""

import json

import pytest


@pytest.fixture
def jobs(db, clock):
    db.insert(name="a-well", schedule="@daily")
    db.insert(name="b-done", queue="mail")
    db.sweep()
    db.insert(name="x-nightly", schedule="@daily", next_due_at=clock.now, max_retries=0)
    db.insert(name="y-once", max_retries=0, queue="mail")
    db.insert(name="z-retrying")
    db.sweep(error="no row 1")
    clock.advance("20 s")
    db.sweep(error="no row 2")


def test_status_shows_failing_jobs_first_and_keeps_the_state_in_json(command, jobs):
    lines = command("status")[1].splitlines()
    start, end = lines[0].index("STATE"), lines[0].index("NEXT RUN AT")

    assert [line[start:end].strip() for line in lines[1:]] == ["failing", "failing", "failing, retrying", "waiting"]
    assert [(job["name"], job["state"], job["failing"]) for job in json.loads(command("status", "--json")[1])] == [
        ("x-nightly", "waiting", True),
        ("y-once", "failed", True),
        ("z-retrying", "retrying", True),
        ("a-well", "waiting", False),
        ("b-done", "succeeded", False),
    ]
    assert [job["name"] for job in json.loads(command("status", "--json", "-n", "1")[1])] == ["x-nightly"]


@pytest.mark.parametrize("as_many", [False, True])
def test_status_filters_by_failure_and_queue(db, command, jobs, member, as_many):
    place = ["--dsn", member("read").dsn, *["--database", db.conn.info.dbname] * as_many]

    def names(*filters):
        return [job["name"] for job in json.loads(command("status", "--json", *place, *filters)[1])]

    assert names("--failing") == ["x-nightly", "y-once", "z-retrying"]
    assert names("--queue", "mail") == ["y-once", "b-done"]
    assert names("--queue", "mail", "--queue", "other", "--failing") == ["y-once"]
    assert command("status", *place, "--queue", "default")[2] == ""
    assert "Left out 1 finished" in command("status", *place, "--queue", "mail")[2]
    assert command("status", *place, "--failing", "--queue", "\x1b") == (0, "No job is failing in queue \\x1b.\n", "")


def test_check_prints_one_entry_for_each_cause(db, command, jobs, member):
    db.insert(name="two\nlines", max_retries=0)
    db.insert(max_retries=0)
    db.sweep(error="no row 3")

    status, out, _ = command("check", "--dsn", member("read").dsn)

    assert status == 1
    assert out.splitlines() == [
        r"failing: 4 jobs are failing: x-nightly, z-retrying, two\nlines and 1 more",
        '  job x-nightly: its last run failed with "no row 1"',
        "  select wake.retry(id, in_turn => true) from wake.failures, unnest(job_ids) id where 3 = any(job_ids);"
        " -- once the cause is mended",
        'failing: job y-once: its last run failed with "no row 1"',
        "  select wake.retry(4); -- once the cause is mended; or accept it: select wake.dismiss(4);",
    ]
    assert len(json.loads(command("check", "--json")[1])) == 5
    assert db.column(out.splitlines()[2]) == [1] * 4


def test_check_still_lists_the_problems_of_an_outdated_schema(db, command, jobs):
    db.execute("""drop function wake._causes; comment on table wake._yoyo_version is 'pgwake sql older';
                  delete from wake._yoyo_migration where migration_id like '%0012%'""")

    status, out, err = command("check")

    assert (status, out.count("failing: job ")) == (1, 3)
    assert "outdated" in err
