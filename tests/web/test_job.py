"""The page of one job, and of one run."""

from support.batches import in_batches, make_orders
from support.bulk import add_fan_in
from support.flows import drain, step
from support.long_work import settle, turn
from support.pages import fail


def test_a_job_shows_why_its_definition_its_durations_and_its_past_and_a_run_shows_all_its_text(db, clock, page):
    job = db.insert(name="report", schedule="@daily", timeout="90 minutes", args={"session": "fresh"}, max_retries=0)
    db.execute("select wake.requeue('report')")
    [run] = db.scan()
    clock.advance("2.5 seconds")
    output, error = "\n  first\n" + "x" * 60_000 + "\nlast", "it broke\nDETAIL: badly"
    db.finish(run, error, output)

    screen = page.open(f"/jobs/{job.id}")

    assert screen.text("head title") == "⚠ Failing: report · pgwake" and screen.text(".titled .bad") == "failing"
    assert screen.texts("#why.bad :is(h2, #error)") == ["It is failing", "it broke DETAIL: badly"]
    assert screen.text("#words p") in db.value("select wake.why('report')")
    assert screen.links("#whole-error, #runs .result a") == [f"/runs/{run.run_id}"] * 2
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


def test_a_flow_shows_long_names_whole_and_a_large_one_lists_its_skipped_steps(db, page):
    db.insert(name="root", schedule="@manual")
    name = "load-customers-and-their-addresses-from-the-warehouse"
    step(db, name, "root")
    assert page.open("/jobs/1").texts(".step .name") == ["root", name]

    db.execute(
        "insert into wake.jobs (name, command, after) select 's' || n, 'select 1', %s from generate_series(1, 60) n",
        [name],
    )
    db.execute("select wake.requeue('root')")
    drain(db, failing=[name])
    large = page.open("/jobs/1")

    assert large.texts("#flow tbody .state") == ["failed"] + ["skipped"] * 14
    assert large.texts("#flow .states a") == ["1 failed", "60 skipped", "1 succeeded"]
    assert [len(page.walk(link)) for link in large.links("#flow .states a")] == [1, 60, 1]


def test_a_batch_job_shows_its_bar_its_rate_its_time_left_and_what_holds_it(db, clock, page):
    make_orders(db, 1000)
    db.execute("analyze orders")
    in_batches(db, max_rows=100, sleep="10 seconds")
    for _ in range(4):
        turn(db)
        clock.advance("10 seconds")

    screen = page.open("/jobs/1")

    done = db.value("select sum(n) from orders")
    assert 0 < done < 1000 and screen.text("#headway strong") == f"{done // 10}% done"
    assert screen.texts("#headway dt") == ["Rows done", "Rate", "Time left"] and not screen.texts("#held")
    assert screen.texts("#headway dd")[0] == f"{done} of table public.orders"
    assert f"{done // 10}% done" in page.open("/jobs").text("#job-1")

    db.execute("insert into wake.queues (name, paused) values ('default', true)")
    assert page.open("/jobs/1").text("#held").startswith("It is held, because")


def test_a_parent_shows_its_children_with_the_failed_ones_first_and_each_leads_back(db, page):
    spawn = "select wake.spawn(format('select 10 / %s', n - 3), max_retries => 0) from generate_series(1, 17) n"
    fail(db, "an old error, which is not the present one", name="close", command=spawn)
    db.execute("select wake.requeue('close')")
    settle(db)

    screen = page.open("/jobs/1")

    assert screen.texts("#children .states a") == ["1 failed", "16 succeeded"]
    assert [len(page.walk(link)) for link in screen.links("#children :is(.heading, .states) a")] == [17, 1, 16]
    assert screen.texts("#children tbody tr")[0] == "Job 4select 10 / 0 faileddivision by zero"
    assert "1 of its 17 children did not succeed" in screen.text("#error") and not screen.links("#whole-error")
    assert screen.follow("Job 4", "#children").text("#parent") == "Its parent is close."


def test_a_live_run_shows_its_output_and_progress_as_they_come(db, page):
    db.insert(name="rebuild")
    [run] = db.scan()
    assert "no output so far" in page.open(f"/runs/{run.run_id}").text("#output")

    output = "\n".join(f"part {n}" for n in range(20))
    db.execute("select wake.note_progress(array[%s::bigint], array[%s], '{0.25}')", run.run_id, output)
    screen = page.open("/jobs/1")

    assert screen.text("#output pre") == " ".join(f"part {n}" for n in range(8, 20))
    assert screen.text("#headway strong") == "25% done"
    assert screen.follow(f"All of run {run.run_id}").text("#output pre").startswith("part 0 part 1")


def test_all_of_a_jobs_events_can_be_reached_even_after_it_was_deleted(db, page, monkeypatch):
    monkeypatch.setattr("pgwake.web.screens.job._EVENTS_ON_A_PAGE", 4)
    job = db.insert(schedule="@daily")
    for turn_number in range(22):
        job.update(enabled=bool(turn_number % 2))
    db.execute("select wake.unschedule(1)")

    screens = [page.open("/jobs/1")]
    while "Older events" in screens[-1].texts("a"):
        screens.append(screens[-1].follow("Older events"))

    shown = [event["id"] for screen in screens for event in screen.html.select(".events li")]
    assert len(screens) == 3 and shown == db.column("select 'event-' || id from wake.events order by id desc")
