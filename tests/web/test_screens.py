"""What each screen shows."""

from pgwake.web.screens.jobs import STATES
from support.bulk import add_fan_in, add_jobs
from support.long_work import turn


def test_an_empty_database_says_what_to_do_on_every_screen(page):
    overview = page.open("/")

    assert "wake.schedule(" in overview.text("#welcome")
    assert "pgwake run" in overview.text("#runners")
    assert "Add sample jobs" not in overview.text() and page.change("/samples").status == 404
    assert "There are no jobs yet" in page.open("/jobs").text()
    assert "Nothing has run yet" in page.open("/runs").text()
    assert "Nothing is to start in the next week" in page.open("/upcoming?within=week").text()
    assert [page.open(path).status for path in ("/jobs/1", "/runs/1", "/jobs/x", f"/runs/{2**63}", "/x")] == [404] * 5
    assert "Runs are kept for 14 days" in page.open("/runs/1").text()


def test_the_overview_shows_problems_with_their_fixes_and_runners_queues_and_runs(db, clock, page):
    db.insert(name="fine")
    db.sweep(runner="gone")
    clock.advance("3 hours")
    db.execute("insert into wake.queues values ('mail', 1, false), ('idle', null, true)")
    for _ in range(4):
        db.insert(queue="mail")
    db.scan(runner="here")
    assert page.open("/").text("#problems h2") == "All is well"

    db.insert(name="broken", max_retries=0)
    db.sweep(runner="here", error="no luck")
    overview = page.open("/")

    [problem] = db.rows("select * from wake.problems")
    assert overview.text("#problems h2") == "1 problem"
    assert overview.text("#problems li p") == f"broken: {problem.detail}."
    assert overview.text("#problems pre") == problem.hint
    assert overview.texts("#runners tbody tr") == ["here all kinds · all queues 1 now"]
    assert overview.texts("#queues tbody tr") == ["mail full 3 oldest now 1 1", "idle paused 0 0 none"]
    assert overview.texts(".totals li") == ["1 succeeded", "1 failed", "0 cancelled"]
    assert overview.texts(".bar title") == [
        "From 08:00 UTC: 1 succeeded, 0 failed, 0 cancelled",
        "From 11:00 UTC: 0 succeeded, 1 failed, 0 cancelled",
    ]


def test_a_problem_of_very_many_jobs_lists_a_few_and_says_that_there_are_more(db, page):
    add_jobs(db, 1100, schedule="'@daily'")

    overview = page.open("/")

    assert overview.text("#problems h2") == "Over 1,000 problems"
    assert len(overview.texts("#problems li")) == 51
    assert overview.texts("#problems li p")[-1] == "At least 100 more jobs have this problem."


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
        "only=recurring&state=waiting&sort=next": ["report", "step"],
    }.items():
        assert page.open(f"/jobs?{query}").texts("tbody .name") == names, query
    assert [page.open(f"/jobs?{bad}").status for bad in ("sort=1", "state=x", "after_id=x")] == [400] * 3

    page.cookies["pgwake_zone"] = "Asia/Tokyo"
    assert "2027-01-05 07:00:00 JST" in page.open("/jobs").text()
    page.cookies["pgwake_zone"] = "../nowhere"
    assert "Times are in UTC" in page.open("/jobs").text()


def test_each_state_finds_just_the_jobs_that_wake_job_status_gives_it(db, clock, page):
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

    assert {state: list(walk(page, f"/jobs?state={state}", "Next page")) for state in STATES} == expected


def walk(page, address, link):
    screen = page.open(address)
    while True:
        yield from (int(row["id"].partition("-")[2]) for row in screen.html.select("tbody tr"))
        if link not in screen.texts("a"):
            return
        screen = screen.follow(link)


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
            assert list(walk(page, f"/jobs?sort={sign}{sort}", "Next page")) == expected, sign + sort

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
        assert expected and list(walk(page, f"/runs?{query}", "Older runs")) == expected, query


def test_a_job_shows_why_its_definition_its_durations_and_its_past_and_a_run_shows_all_its_text(db, clock, page):
    job = db.insert(name="report", schedule="@daily", timeout="90 minutes", args={"session": "fresh"}, max_retries=0)
    db.execute("select wake.requeue('report')")
    [run] = db.scan()
    clock.advance("2.5 seconds")
    output, error = "\n  first\n" + "x" * 60_000 + "\nlast", "it broke\nDETAIL: badly"
    db.finish(run, error, output)

    screen = page.open(f"/jobs/{job.id}")

    assert screen.text("#why p") == db.value("select wake.why('report')")
    assert "Timeout1 hour 30 mins" in screen.text("#definition")
    assert screen.texts("#definition pre") == ["select 1", '{ "session": "fresh" }']
    assert screen.texts(".bar title") == ["2027-01-04 08:00:00 UTC: failed, 2.5 s"]
    assert screen.texts("#events strong") == ["Gave up", "Requeued"]
    texts = [pre.get_text().removeprefix("\n") for pre in screen.follow(str(run.run_id)).html.select("pre")]
    assert texts == [error, output]

    db.execute("select wake.unschedule('report')")
    successor = db.insert(name="report")
    gone = page.open(f"/jobs/{job.id}")
    assert (gone.status, gone.text("h1")) == (404, "report was deleted")
    assert "it broke" in gone.text("#runs")
    assert gone.html.select_one("#gone .name")["href"] == f"/jobs/{successor.id}"


def test_a_flow_is_drawn_with_each_step_after_its_parents_unless_it_is_too_large(db, page):
    root = db.insert(name="root", schedule="@manual")
    db.insert(name="left", after=["root"], max_retries=0)
    db.insert(name="right", after=[str(root.id)])
    db.insert(name="end", after=["left", "right", "root"])
    db.execute("select wake.requeue('root')")
    db.sweep()
    for run in db.scan():
        db.finish(run, "no" if run.name == "left" else None)

    screen = page.open(f"/jobs/{root.id}")

    assert screen.texts(".step title") == [
        "root: succeeded",
        "left: failed, after root",
        "right: succeeded, after root",
        "end: skipped, after left, right, root",
    ]
    start, left, right, end = ((float(box["x"]), float(box["y"])) for box in screen.html.select(".step > rect"))
    assert start[0] < left[0] == right[0] < end[0] and abs(left[1] - right[1]) > 52
    assert len(screen.html.select(".arrow")) == 5

    add_fan_in(db, 100)
    last = db.value("select max(id) from wake.jobs")
    db.execute("select wake.cancel(%s)", last - 1)
    large = page.open(f"/jobs/{last}")
    assert "With 101 jobs, it is too large to draw" in large.text("#flow")
    assert large.texts("#flow tbody tr")[0] == f"Job {last - 1}cancelled"


def test_upcoming_agrees_with_wake_upcoming_and_shows_crowds_and_blackouts(db, page):
    db.execute("insert into wake.blackouts values ('closed', '2027-01-04 21:00', '2027-01-05 03:00', 'Stocktaking')")
    db.execute("insert into wake.blackouts values ('later', '2027-01-08', null, null)")
    hourly = db.insert(name="hourly", schedule="30 * * * *", timezone="Asia/Tokyo", skip_during=["closed"])
    for name in "abc":
        db.insert(name=name, schedule="0 3 * * *")
    db.insert(name="spread", schedule="0 3 * * *", spread="5 hours")
    db.insert(name="once", next_due_at="2027-01-07 10:00Z")

    day, week = page.open("/upcoming"), page.open("/upcoming?within=week")

    for screen, within in ((day, "1 day"), (week, "7 days")):
        [(runs, jobs)] = db.rows("select count(*) as runs, count(distinct job_id) from wake.upcoming(%s)", within)
        assert screen.text("#timeline h2") == f"{runs} runs of {jobs} jobs"
    assert day.texts("#crowded tbody tr") == ["Tue 03:00 UTC3 a, b, c"]
    assert len(week.html.select(".bar .caution")) == 7
    assert day.texts("#blackouts tbody tr") == ["closedStocktaking 2027-01-04 21:00to 2027-01-05 03:00, Asia/Tokyo1"]
    assert week.texts("#blackouts .name") == ["closed", "later"]

    def stretch(rect):
        return float(rect["x"][:-1]), float(rect["x"][:-1]) + float(rect["width"][:-1])

    [(start, end)] = map(stretch, day.html.select(f"#lane-{hourly.id} .blackout"))
    marks = [stretch(mark)[0] for mark in day.html.select(f"#lane-{hourly.id} .busy")]
    assert len(marks) == 18 and sum(x < start for x in marks) == 4 and not any(start <= x < end for x in marks)


def test_rows_that_bypassed_the_triggers_break_no_screen_and_can_be_mended(db, page):
    db.execute("insert into wake.blackouts values ('closed', '2027-01-04', '9999-01-01', null)")
    odd = [
        db.insert_without_triggers(
            id=-5, name="", schedule="nonsense", timezone="Mars/Olympus", skip_during=["closed"]
        ),
        db.insert_without_triggers(next_due_at="infinity", created_at="-infinity", status="strange", misfire="odd"),
        db.insert_without_triggers(next_due_at="20000-01-01", after=["nobody"], timeout="-1 day"),
    ]
    db.execute(
        """insert into wake.history
             (job_id, scheduled_for, started_at, finished_at, attempt, status, cause, runner, owner)
           values (-5, 'infinity', '-infinity', 'infinity', 1, 'odd', '', '', ''),
                  (-5, now(), wake.now(), wake.now() - interval '1 hour', 1, 'succeeded', '', '', '')"""
    )

    paths = ["/", "/jobs", "/jobs?sort=next", "/runs", "/runs/1", "/runs/2", "/upcoming"]
    for path in paths + [f"/jobs/{job.id}{more}" for job in odd for more in ("", "/edit")]:
        screen = page.open(path)
        assert screen.status == 200 and not screen.texts("main .note"), path

    assert page.open("/jobs/-5/edit").submit(schedule="@daily", timezone="UTC").status == 200
    assert odd[0].schedule == "@daily"


def test_the_overview_says_when_a_closed_queue_next_starts_a_run(db, clock, page):
    db.execute("insert into wake.queues (name, open_during) values ('nights', '* 20-23 * * *')")

    assert page.open("/").texts("#queues .tag") == ["next start in 12 hours"]
