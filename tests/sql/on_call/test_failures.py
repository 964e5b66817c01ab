"""wake.failures, and how alerts group jobs by their cause."""

import pytest

from support.alerts import make_alert, minutes

ALIKE = [
    ["no row 1\nDETAIL: one", "no row -20.5\nDETAIL: two", "no row 3,000"],
    ['relation "a" is locked', 'relation "it\'s b" is locked'],
    ["KeyError: 'a'", "KeyError: 'b c'"],
    ["order 0e3a54c2-9f1b-4c5d-8e7f-aabbccddeeff is gone", "order FFFFFFFF-0000-4ABC-8DEF-0123456789AB is gone"],
    ["can't read what isn't there"],
    ["can't write what isn't there"],
]


def fail(db, error, **columns):
    job = db.insert(max_retries=0, **columns)
    db.sweep(error=error)
    return job.id


def test_errors_that_differ_only_in_numbers_ids_or_quoted_values_are_one_cause(db, clock, member):
    groups = [[fail(db, error) for error in errors] for errors in ALIKE]
    groups += [[fail(db, "no row 4", queue="mail")], [fail(db, "no row 5", kind="other")]]

    failures = member("read").rows("select * from wake.failures")

    assert [(row.jobs, row.job_ids) for row in failures] == [(len(ids), ids) for ids in groups]
    assert failures[0]._fields == ("error", "kind", "queue", "jobs", "first_at", "last_at", "job_ids")
    assert failures[0][:3] == ("no row 1", "sql", "default")


def test_a_cause_lasts_from_its_first_failure_to_its_latest(db, clock):
    db.insert(schedule="@hourly", max_retries=0)
    times = []
    for error in ["no row 1", None, "disk full", "no row 2", "no row 3", "no row 4"]:
        clock.advance("1 hour")
        db.sweep(error=error)
        times.append(clock.now)
    assert db.rows("select error, first_at, last_at from wake.failures") == [("no row 4", times[3], times[5])]

    clock.advance("1 minute")
    fail(db, "no row 5")
    assert db.rows("select error, first_at, last_at from wake.failures") == [("no row 5", times[3], clock.now)]


def test_it_lists_the_same_jobs_as_the_problem_failing(db, clock):
    still, dismissed, paused, mended = (fail(db, "no") for _ in range(4))
    db.execute("select wake.dismiss(%s), wake.pause(%s), wake.retry(%s)", dismissed, paused, mended)
    db.sweep()
    db.insert()
    db.sweep(error="only once, with retries left")

    assert db.column("select job_ids from wake.failures") == [[still]]
    assert db.column("select job_id from wake.problems where problem = 'failing'") == [still]


def test_it_counts_past_the_thousand_jobs_that_wake_problems_lists(db, clock):
    db.execute("insert into wake.jobs (command, max_retries) select 'x', 0 from generate_series(1, 1100)")
    db.execute("""select from (select array_agg(run_id) ids, array_agg('no row ' || job_id) errors
                               from wake.scan('test', 1100)) runs, wake.finish_many(ids, errors)""")

    assert db.rows("select jobs, job_ids from wake.failures") == [(1100, list(range(1, 1101)))]


def test_an_alert_tells_each_cause_once_with_a_fix_for_all_its_jobs(db, clock):
    make_alert(db)
    for n in range(6):
        fail(db, f"no row {n}", name=f"row-{n}")
    fail(db, "disk full", name="odd")

    [message] = minutes(db, clock, 1)

    entries = [line for line in message["text"].splitlines() if line.startswith("- ")]
    assert entries == [
        "- failing: 6 jobs with one cause: job `row-0`, job `row-1`, job `row-2` and 3 more",
        "- failing: job `odd`",
    ]
    assert len([entry for entry in message["new"] if entry["problem"] == "failing"]) == 7
    assert db.column(message["text"].split("Fix: `")[1].split("`")[0]) == [1] * 6

    [mended] = minutes(db, clock, 2)
    assert mended["text"].count("- mended: ") == 1 and "and 3 more" in mended["text"]


@pytest.mark.parametrize(("runners", "causes"), [(["one", "one"], 1), (["one", "two"], 2)])
def test_an_alert_tells_of_a_runner_that_has_stopped_once_whatever_it_served(db, clock, runners, causes):
    make_alert(db)
    for runner, kind in zip(runners, ["shell", "http"], strict=True):
        db.insert(kind=kind, command="http://127.0.0.1/", schedule="@yearly")
        db.scan(0, runner, [kind], poll="1 s")

    [message] = minutes(db, clock, 1, step=120)

    assert message["text"].count("- no_runner: ") == causes
    assert ("pgwake run --allow shell --allow http" in message["text"]) == (causes == 1)
