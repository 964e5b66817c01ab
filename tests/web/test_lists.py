"""The lists of jobs and of runs."""

from pgwake.web.screens.jobs import STATES
from support.bulk import add_jobs
from support.flows import drain, step
from support.long_work import turn
from support.pages import fail, open_gate


def test_jobs_show_their_schedule_in_words_their_next_run_and_their_last_runs_and_can_be_narrowed(db, page):
    report = db.insert(name="report", schedule="0 7 * * mon-fri", timezone="Asia/Tokyo", max_retries=0)
    for error in (None, "no"):
        db.execute("select wake.requeue('report')")
        db.sweep(error=error)
    db.insert(name="100%_sure", schedule="@daily", enabled=False, queue="slow")
    db.insert(name="step", after=["report"], command="call LOAD()")
    one_off = db.insert(kind="greet")

    jobs = page.open("/jobs")

    row = jobs.text(f"#job-{report.id}")
    assert "At 07:00, Monday to Friday" in row and "in 14 hours2027-01-04 22:00:00 UTC" in row
    assert jobs.html.select_one(".marks")["aria-label"] == "Last runs, oldest first: succeeded, failed"
    assert jobs.text(f"#job-{report.id} .state.bad") == "failing" and jobs.text("tbody .failure") == "no"
    assert jobs.texts("[name=queue] option") == ["Any", "default", "slow"]
    unnamed = f"Job {one_off.id}"
    for query, names in {
        "": ["100%_sure", "report", "step", unnamed],
        "q=REP": ["report"],
        "q=load": ["step"],
        "q=greet": [unnamed],
        f"q={one_off.id}": [unnamed],
        "q=%25_": ["100%_sure"],
        "q=%5C": [],
        "state=disabled": ["100%_sure"],
        "queue=slow": ["100%_sure"],
        "only=one-offs": [unnamed],
        "only=flows&sort=-name": ["step", "report"],
        "only=errors": ["report"],
        "only=recurring&sort=next": ["report", "step", "100%_sure"],
        "state=failing": ["report"],
        "state=failed": ["report"],
        "only=recurring&state=waiting": ["step"],
    }.items():
        assert page.open(f"/jobs?{query}").names == names, query
    assert [page.open(f"/jobs?{bad}").status for bad in ("sort=1", "state=x", "after_id=x")] == [400] * 3

    page.cookies["pgwake_zone"] = "Asia/Tokyo"
    assert "2027-01-05 07:00:00 JST" in page.open("/jobs").text()
    page.cookies["pgwake_zone"] = "../nowhere"
    assert "Times are in UTC" in page.open("/jobs").text()


def test_each_state_finds_just_the_jobs_that_wake_job_status_gives_it_and_the_overview_counts_them(db, clock, page):
    for error, retries in ((None, 0), ("no", 0), ("no", 3)):
        db.insert(max_retries=retries)
        db.sweep(error=error)
    for call in ("snooze('1 h')", "continue_from('1', '1 h')", "spawn(kind => 'wake.gate', timeout => '1 h')"):
        db.insert(command=f"select wake.{call}")
        turn(db)
    db.insert()
    db.insert_without_triggers(schedule="nonsense")
    db.scan()
    db.insert_without_triggers(schedule="@daily")
    db.insert_without_triggers(schedule="@daily", status="failed")
    db.insert().update(status="cancelled")
    for values in ({}, {"enabled": False}, {"schedule": "@daily"}, {"schedule": "@daily", "ends_at": clock.now}):
        db.insert(**values)

    expected = dict(db.rows("select state, array_agg(job_id order by job_id desc) from wake.job_status group by 1"))

    expected |= {"failing": [2], "held": [], "skipped": []}
    assert {state: page.walk(f"/jobs?state={state}") for state in STATES} == expected
    assert_counts_match_their_lists(page)


def assert_counts_match_their_lists(page):
    """And no job is in a state that has no count."""
    overview = page.open("/")
    counts = dict(zip(overview.links("#states a"), overview.texts("#states a"), strict=True))
    lists = {link: page.walk(link) for link in counts}
    assert {link: int(text.split()[0]) for link, text in counts.items()} == {link: len(lists[link]) for link in lists}
    assert set().union(*lists.values()) == set(page.walk("/jobs"))
    return list(counts.values())


def test_jobs_that_are_failing_skipped_or_held_are_not_called_waiting(db, page):
    db.insert(name="root", schedule="@daily")
    step(db, "load", "root"), step(db, "report", "load"), step(db, "tell", "root", run_when="failed")
    db.execute("select wake.requeue('root')")
    drain(db, failing=["load"])
    fail(db, name="daily"), fail(db, name="once", schedule=None)
    db.execute("select wake.dismiss(%s)", fail(db, name="dismissed", schedule=None).id)
    db.execute("select wake.requeue(%s)", fail(db, name="requeued").id)
    db.execute("insert into wake.queues (name, paused) values ('mail', true)")
    db.insert(name="letter", queue="mail"), db.insert(name="digest", queue="mail", schedule="@daily")

    def shown():
        jobs = page.open("/jobs")
        return dict(zip(jobs.names, jobs.texts("tbody td:nth-child(2)"), strict=True))

    assert shown() == {
        **{"root": "waiting", "load": "failing", "report": "skipped", "tell": "waiting", "daily": "failing"},
        **{"once": "failed", "dismissed": "failed", "requeued": "due failing", "letter": "held", "digest": "held"},
    }
    assert page.open("/jobs?state=failed").names == ["daily", "dismissed", "load", "once", "requeued"]
    assert page.open("/jobs?queue=mail").texts("[data-label=Next]") == ["not while its queue is paused"] * 2
    assert assert_counts_match_their_lists(page)[0] == "4 failing"

    open_gate(db)
    db.execute("update wake.settings set paused = true")
    paused = page.open("/jobs")
    assert "The scheduler is paused" in paused.text("#paused") and not paused.html.select("[data-label=Next] time")
    assert not {"waiting", "due"} & set(shown().values())
    assert_counts_match_their_lists(page)


def test_paging_meets_each_job_and_run_once_in_every_order_despite_ties_and_missing_values(db, page, monkeypatch):
    monkeypatch.setattr("pgwake.web.screens.jobs.PAGE_SIZE", 3)
    monkeypatch.setattr("pgwake.web.screens.runs.PAGE_SIZE", 3)
    add_jobs(
        db,
        10,
        name="case when n % 5 > 1 then 'job' || n * 7 % 11 end",
        enabled="n % 3 > 0",
        next_due_at="wake.now() + n % 2 * interval '1 hour'",
        last_executed_at="wake.now() - nullif(n % 4, 0) * interval '1.000001 s'",
    )

    for sort, key in {"name": "j.name", "next": "next_run_at", "last": "last_executed_at", "id": "id"}.items():
        for sign, way in (("", "asc"), ("-", "desc")):
            expected = db.column(
                f"""select id from wake.jobs j join wake.job_status on job_id = id
                    order by {key} {way} nulls last, case when {key} is not null then id end {way}, id desc"""
            )
            assert page.walk(f"/jobs?sort={sign}{sort}") == expected, sign + sort

    for error in (None, "no", None, "no", "no", "no"):
        db.execute("select wake.requeue(1)")
        db.sweep(error=error)
    db.execute("select wake.requeue(1)")
    db.scan()
    for query, condition in {
        "": "true",
        "job=1": "job_id = 1",
        "status=unsuccessful": "status = 'failed'",
        "status=running&job=1": "status = 'running' and job_id = 1",
    }.items():
        expected = db.column(f"select id from wake.runs where {condition} order by id desc")
        assert expected and page.walk(f"/runs?{query}", "Older runs") == expected, query
