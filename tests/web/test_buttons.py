"""The buttons of a job. Each does what it said when it was shown, or nothing."""

from support.batches import in_batches, make_orders
from support.database import utc
from support.flows import drain, overtake_a_failed_pass, states, step
from support.long_work import turn
from support.pages import fail, open_gate

MOVED_ON = "The job has moved on since you looked"


def buttons(page, job):
    return page.open(f"/jobs/{job.id}").texts("#buttons :is(a, button):not([disabled])")


def test_each_button_does_what_its_function_does_and_those_that_lose_work_ask_first(db, page):
    job = db.insert(name="report", schedule="0 9 * * *", timezone="Asia/Tokyo")
    address = f"/jobs/{job.id}"
    assert buttons(page, job) == ["Run now", "Pause", "Backfill…", "Edit", "Delete…"]

    paused = page.open(address).submit("#do-pause")
    assert not job.enabled and paused.texts(".notes .good") == ["report is paused."]
    assert page.open(address).texts(".notes .good") == []
    refused = page.change(f"{address}/run")
    assert refused.status == 422 and refused.text("#refusal").endswith(
        "is disabled, so it would not runResume it first."
    )

    requeued = paused.submit("#do-resume").submit("#do-run")
    assert job.enabled and job.execute_at
    assert "but no live runner serves" in requeued.text(".notes")

    question = requeued.follow("Cancel…")
    assert job.execute_at
    question.submit()
    assert job.execute_at is None

    form = page.open(address).follow("Backfill…")
    wrong = form.submit(since="2027-01-03T00:00", until="2027-01-01T00:00")
    assert wrong.status == 422 and wrong.fields()["since"] == "2027-01-03T00:00"
    counted = wrong.submit(since="2027-01-01T09:00", until="2027-01-03T09:00")
    assert counted.text("#preview strong") == "2 slots" and "Cancel…" not in buttons(page, job)
    started = counted.submit()
    assert started.text(".notes .good") == "report will run 2 past slots."
    assert started.text(".progress") == "Backfill: 0 of 2 slots" and "Cancel…" in buttons(page, job)
    assert [run.scheduled_for for run in db.sweep()] == [utc("2027-01-01 00:00")]

    question = page.open(address).follow("Delete…")
    assert page.open(f"{address}/pause").status == 405 and job.enabled
    assert question.submit().text(".notes .good") == "report was deleted."
    assert db.value("select count(*) from wake.jobs") == 0
    assert page.change(f"{address}/delete").text("h1") == "report was deleted"


def test_a_refusal_at_commit_or_a_locked_row_is_shown_and_changes_nothing(db, page, monkeypatch):
    root = db.insert(name="root", schedule="@daily")
    step = db.insert(name="step", after=["root"])

    refused = page.change(f"/jobs/{root.id}/delete")
    assert refused.status == 422 and 'step "step"' in refused.text("#refusal") and root.name == "root"
    assert "does not exist" not in refused.text("#refusal")

    monkeypatch.setattr("pgwake.web.database._LOCK_TIMEOUT", "10ms")
    form, other = page.open(f"/jobs/{step.id}/edit"), db.connect()
    with other.conn.transaction():
        other.execute("select from wake.jobs for update")
        refused = form.submit(command="select 2")
    assert "an open transaction locks this job" in refused.text("#refusal") and step.command == "select 1"
    refused.submit()
    assert step.command == "select 2"


def test_deleting_a_job_names_the_steps_that_follow_it_before_it_asks(db, page):
    root = db.insert(name="root", schedule="@daily")
    step = db.insert(name="<step>", after=["root"])

    assert 'followed by "<step>"' in page.open(f"/jobs/{root.id}/delete").text("form .note")
    assert page.open(f"/jobs/{step.id}/delete").texts("form .note") == []

    for number in range(6):
        db.insert(name=f"s{number}", after=[str(step.id)])
    assert 'followed by "<step>". ' in page.open(f"/jobs/{root.id}/delete").text("form .note")
    assert '"s3", "s4" and more. ' in page.open(f"/jobs/{step.id}/delete").text("form .note")


def test_each_button_keeps_its_place_whatever_the_job_does(db, page):
    job = db.insert(schedule="@daily")
    places = [page.open("/jobs/1").texts("#buttons :is(a, button)")]
    db.execute("select wake.requeue(1)")
    db.scan()
    places.append(page.open("/jobs/1").texts("#buttons :is(a, button)"))
    job.update(enabled=False)

    assert places == [["Run now", "Pause", "Cancel…", "Backfill…", "Edit", "Delete…"]] * 2
    assert page.open("/jobs/1").texts("#buttons :is(a, button)") == ["Run now", "Resume", *places[0][2:]]


def test_cancel_stops_only_the_run_that_it_named(db, clock, page):
    job = db.insert(name="report", schedule="* * * * *")
    clock.advance("1 minute")
    [first] = db.scan()
    question = page.open("/jobs/1/cancel")
    db.finish(first)

    assert question.submit().messages == ["The work of report had already ended, so nothing was cancelled."]
    assert page.open("/jobs/1/cancel").texts(".notes .good, main form .danger") == []

    clock.advance("1 minute")
    [second] = db.scan()
    asked_again = question.submit()
    assert asked_again.status == 409 and MOVED_ON in asked_again.text("#refusal")
    assert job.events == [] and db.heartbeat(second) == []

    assert asked_again.submit().messages == ["report was told to cancel its work."]
    assert db.heartbeat(second) == [second.run_id]


def test_cancelling_a_batch_job_or_a_backfill_holds_while_their_runs_follow_each_other(db, page):
    make_orders(db, 100)
    batches = in_batches(db, max_rows=10)
    report = db.insert(name="report", schedule="@daily")
    db.execute("select wake.backfill('report', '2026-12-01')")
    turn(db)
    questions = [page.open(f"/jobs/{job.id}/cancel") for job in (batches, report)]

    assert len(turn(db)) == 2
    assert [question.submit().texts(".notes .good") for question in questions] == [
        ["fill was told to cancel its work."],
        ["report was told to cancel its work."],
    ]
    assert turn(db) == []


def test_try_again_names_its_slot_on_the_jobs_clock_and_does_that_slot_and_no_other(db, clock, page):
    clock.set("2027-03-26 12:00Z")
    db.insert(name="report", schedule="0 9 * * *", timezone="Europe/Berlin", max_retries=0)
    clock.set("2027-03-27 08:00Z")
    db.sweep(error="no luck")
    saturday = page.open("/jobs/1")
    clock.set("2027-03-28 07:00Z")  # the clocks have gone forward
    db.sweep(error="no luck")

    asked_again = saturday.submit("#do-retry")

    assert saturday.text("#do-retry") == "Try again for Sat 2027-03-27 09:00 CET"
    assert asked_again.status == 409 and "Sun 2027-03-28 09:00:00 CEST" in asked_again.text("main form")
    assert db.scan() == []
    assert asked_again.submit().texts(".notes .good") == ["report will be tried again."]
    assert [run.scheduled_for for run in db.sweep()] == [utc("2027-03-28 07:00")]
    assert saturday.submit("#do-retry").messages == ["report has nothing left to try again."]


def test_dismiss_accepts_only_the_failure_that_was_shown(db, page):
    job = fail(db, "first", name="report")
    screen = page.open("/jobs/1")
    db.execute("select wake.requeue(1)")
    db.sweep(error="second")

    asked_again = screen.submit("#do-dismiss")

    assert (asked_again.status, asked_again.text("form pre"), job.last_error) == (409, "second", "second")
    assert asked_again.submit().text(".titled .state") == "waiting" and job.last_error is None


def flow_with_two_failed_steps(db):
    db.insert(name="root", schedule="@daily", timezone="Asia/Tokyo")
    step(db, "left", "root"), step(db, "right", "root"), step(db, "end", "left", "right"), step(db, "mail", "end")
    db.execute("select wake.requeue('root')")
    drain(db, failing=["left", "right"])


def test_two_failed_steps_are_resumed_together_from_any_job_of_the_flow(db, page):
    flow_with_two_failed_steps(db)
    screens = [page.open(f"/jobs/{job}") for job in (1, 2, 4)]
    assert [screen.text("#do-retry-steps") for screen in screens] == ["Resume the failed steps"] * 3
    assert [screen.text(".titled .state") for screen in screens] == ["waiting", "failing", "skipped"]

    assert screens[1].text("#do-retry") == "Try again for Mon 2027-01-04 17:00 JST"

    assert screens[2].submit("#do-retry-steps").messages == ["The failed steps will be tried again."]

    assert drain(db) == ["left", "right", "end", "mail"] and set(states(db, "root").values()) == {"succeeded"}
    assert screens[0].submit("#do-retry-steps").messages == ["No step has anything left to try again."]
    assert not page.open("/jobs/1").html.select("#do-retry-steps")


def test_a_failed_pass_that_others_have_run_after_is_offered_whole(db, page):
    overtake_a_failed_pass(db)
    screen = page.open("/jobs/2")
    assert screen.text("#do-retry-steps") == "Run this whole pass again"

    screen.submit("#do-retry-steps")

    assert drain(db) == ["daily", "load"]


def test_trying_one_step_again_says_that_the_other_goes_with_it(db, page):
    flow_with_two_failed_steps(db)

    tried = page.open("/jobs/2").submit("#do-retry")

    assert tried.messages == ["left will be tried again. So will 1 other failed step of its flow."]


def test_run_now_asks_before_it_runs_a_step_behind_its_failed_parents(db, page):
    flow_with_two_failed_steps(db)

    question = page.open("/jobs/4").submit("#do-run")

    assert question.text("h1") == "Run end, although its flow has skipped it?"
    assert "It follows left failed, right failed." in question.text("main form") and db.scan() == []
    question.submit()
    assert drain(db) == ["end", "mail"]


def test_a_gate_takes_one_answer_and_only_for_the_slot_that_was_shown(db, clock, page):
    gate = open_gate(db, schedule="0 9 * * *")
    assert not page.open("/jobs/1").html.select("#answers form")
    clock.advance("1 hour")
    db.scan()
    monday, overview = page.open("/jobs/1"), page.open("/")
    assert monday.text("#answers") == "Approve Reject… for Mon 2027-01-04 09:00:00 UTC"
    assert overview.text("head title") == "1 gate waiting · Overview · pgwake"

    approved = overview.submit("#gates form")
    db.scan()
    assert (approved.text("h1"), approved.messages) == ("Overview", ["approve is approved."])
    assert "no longer waiting for that answer" in monday.submit("#answers form").messages[0]

    clock.advance("1 day")
    db.scan()
    assert [monday.submit("#answers form").status, monday.follow("Reject…").status] == [409, 409]
    assert page.open("/jobs/1").follow("Reject…").submit(reason="<b>太贵</b>").messages == [
        "approve is rejected.",
        'Job "approve" gave up: a gate has no retries.',
    ]
    db.scan()
    assert [(run.status, run.error) for run in gate.runs] == [
        ("succeeded", None),
        ("failed", "<b>太贵</b>"),
    ]


def test_a_backfill_is_counted_first_on_the_jobs_clock_and_its_runs_show_their_slots(db, clock, page):
    clock.set("2027-03-30 12:00Z")
    db.insert(name="report", schedule="0 9 * * *", timezone="Europe/Berlin")
    form = page.open("/jobs/1/backfill")
    assert form.text("#preview strong") == "8 slots" and form.fields()["until"] == "2027-03-30T14:00"

    def count(since, until):
        return page.change("/jobs/1/backfill/preview", since=since, until=until).texts("p, .refusal")

    assert count("2027-03-27T09:00", "2027-03-29T09:00") == [
        "2 slots",
        "From Sat 2027-03-27 09:00:00 CET to Sun 2027-03-28 09:00:00 CEST.",
    ]
    assert count("2027-04-01T00:00", "2027-05-01T00:00")[0] == "No slots"
    for bad in ("soon", "2027-02-31T00:00", "0000-01-01T00:00", "a\0b"):
        assert form.submit(since=bad).status == 422, bad

    recounted = form.submit(since="2027-03-27T09:00", until="2027-03-29T09:00")
    assert "Nothing has started yet" in recounted.text("form .note") and db.scan() == []
    recounted.submit()
    drain(db)
    assert page.open("/jobs/1").texts("#runs .cause") == [
        "backfillfor 2027-03-28 09:00:00 CEST",
        "backfillfor 2027-03-27 09:00:00 CET",
    ]
