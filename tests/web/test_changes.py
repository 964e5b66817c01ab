"""The buttons and the form."""

from datetime import timedelta

from support.database import utc


def buttons(page, job):
    return page.open(f"/jobs/{job.id}").texts(".actions :is(a, button)")


def test_each_button_does_what_its_function_does_and_those_that_lose_work_ask_first(db, page):
    job = db.insert(name="report", schedule="0 9 * * *", timezone="Asia/Tokyo")
    address = f"/jobs/{job.id}"
    assert buttons(page, job) == ["Run now", "Pause", "Backfill…", "Edit", "Delete…"]

    paused = page.open(address).submit("#do-pause")
    assert not job.enabled and paused.texts(".notes .good") == ["report is paused."]
    assert page.open(address).texts(".notes .good") == []
    refused = page.change(f"{address}/run")
    assert refused.status == 422 and "is disabled, so it would not run" in refused.text("#refusal")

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
    started = wrong.submit(since="2027-01-01T09:00", until="2027-01-03T09:00")
    assert started.text(".notes .good") == "report will run 2 past slots."
    assert started.text(".progress") == "Backfill: 0 of 2 slots" and "Cancel…" in buttons(page, job)
    assert [run.scheduled_for for run in db.sweep()] == [utc("2027-01-01 00:00")]

    question = page.open(address).follow("Delete…")
    assert page.open(f"{address}/pause").status == 405 and job.enabled
    assert question.submit().text(".notes .good") == "report was deleted."
    assert db.value("select count(*) from wake.jobs") == 0
    assert question.submit().text("h1") == "report was deleted"


def test_a_refusal_at_commit_or_a_locked_row_is_shown_and_changes_nothing(db, page, monkeypatch):
    root = db.insert(name="root", schedule="@daily")
    step = db.insert(name="step", after=["root"])

    refused = page.change(f"/jobs/{root.id}/delete")
    assert refused.status == 422 and 'step "step"' in refused.text("#refusal") and root.name == "root"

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


def test_the_preview_gives_the_words_and_the_five_slots_that_the_job_will_have(db, clock, page):
    db.execute("insert into wake.blackouts (calendar, starts) values ('holidays', '2027-01-06')")

    preview = page.open("/jobs/preview?schedule=0+7+*+*+mon-fri&timezone=Asia/Tokyo&skip_during=holidays")

    assert preview.text("strong") == "At 07:00, Monday to Friday"
    assert preview.texts("li") == [
        f"{name} 2027-01-{day:02} 07:00:00 JST"
        for name, day in (("Tue", 5), ("Thu", 7), ("Fri", 8), ("Mon", 11), ("Tue", 12))
    ]
    assert len(page.open("/jobs/preview?schedule=@daily&ends_at=2027-01-07").texts("li")) == 2
    assert "Minutes run from 0 to 59" in page.open("/jobs/preview?schedule=61+*+*+*+*").text(".refusal")
    assert "as soon as you save it" in page.open("/jobs/preview").response.text
    once = page.open("/jobs/preview?next_due_at=2027-01-05+09:00&timezone=Asia/Tokyo")
    assert once.texts("p") == ["Once, at Tue 2027-01-05 09:00:00 JST"]
    assert "has passed" in page.open("/jobs/preview?next_due_at=2025-01-05").response.text

    job = db.insert(schedule="every 1 hour")
    clock.advance("10 minutes")
    assert page.open(f"/jobs/{job.id}/edit").texts("#preview li")[0] == "Mon 2027-01-04 09:00:00 UTC"


def test_the_form_makes_recurring_jobs_steps_and_one_offs(db, page):
    form = page.open("/jobs/new")

    made = form.submit(name=" report ", schedule="*/90 * * * *", command="select\r\n1", timeout="5 minutes")
    form.submit(name="step", after="report\r\n", command="select 2", run_when="always")
    form.submit(kind="greet", args='{"n": 1}', timezone="Asia/Tokyo", next_due_at="2027-02-01 09:00")

    assert made.text("h1") == "report" and "is longer than the minute field" in made.text(".notes")
    report, step, one_off = db.rows(
        "select name, command, timeout, after, args, next_due_at from wake.jobs order by id"
    )
    assert report[:3] == ("report", "select\n1", timedelta(minutes=5))
    assert step.after == ["report"]
    assert (one_off.name, one_off.args, one_off.next_due_at) == (None, {"n": 1}, utc("2027-02-01 00:00"))


def test_a_refusal_stands_beside_its_field_with_the_hint_and_keeps_what_was_typed(db, page):
    db.insert(name="taken", schedule="@daily")
    form = page.open("/jobs/new")
    good = {"name": "new", "schedule": "@daily", "command": "select '<b>'"}

    for field, value, words, others in [
        ("name", "taken", "already exists", {}),
        ("name", "123", "Add a letter", {}),
        ("command", "", "needs a command", {}),
        ("command", "a\0b", "NUL", {}),
        ("schedule", "0 25 * * *", "Hours run from 0 to 23", {}),
        ("timezone", "CET", "Europe/Berlin", {}),
        ("args", "{oops", "json", {}),
        ("args", '{"transaction": "name"}', "is not a boolean", {}),
        ("timeout", "soon", "interval", {}),
        ("retry_delay", "-1 s", "from zero to a year", {}),
        ("priority", "101", "Higher goes first", {}),
        ("owner", "nobody here", "Create the role first", {}),
        ("dedupe_key", "k", "Only a one-off", {}),
        ("ends_at", "2027-01-01", "is not after starts_at", {"starts_at": "2028-01-01"}),
        ("starts_at", "01/05/27 09:00", "start with its year", {}),
        ("next_due_at", "01/05/27 09:00", "start with its year", {"schedule": ""}),
        ("next_due_at", "2027-03-01 10:00", "Clear one of the two", {}),
        ("skip_during", "queue", "has no row in wake.blackouts", {}),
        ("spread", "1 hour", "has no schedule", {"schedule": ""}),
        ("after", "timeout", "does not exist", {"schedule": ""}),
    ]:
        typed = good | others | {field: value}
        refused = form.submit(**typed)

        assert refused.status == 422, field
        assert words in refused.text(f"#field-{field}[aria-invalid] + #refusal"), field
        assert not refused.html.select("details:not([open]) #refusal")
        assert typed.items() <= refused.fields().items()
    assert db.value("select count(*) from wake.jobs") == 1
    assert refused.submit(after="", schedule="@daily").text("h1") == "new"


def test_saving_writes_only_what_was_edited_and_never_over_another_edit_unseen(db, page):
    job = db.insert(
        name="two\nlines ",
        schedule="every 7 minutes",
        command="\nselect 1;\r\nselect 2\r",
        timeout="1 day 0.000001 s",
        starts_at="2027-01-01 00:00:00.5Z",
        source="billing",
    )
    db.execute("""update wake.jobs set args = '{"n": 1.10000000000000000001}'""")

    def row():
        changed = ["priority", "queue", "updated_at", "_written_in"]
        return db.value("select (to_jsonb(j) - %s::text[])::text from wake.jobs j", changed)

    before, form = row(), page.open(f"/jobs/{job.id}/edit")
    assert "source billing. The next pgwake apply will undo this edit" in form.text("main .note")
    assert "Nothing was edited" in form.submit().text(".notes")

    job.update(queue="theirs")
    assert form.submit(priority="5").text(".notes .good") == "Saved: priority."
    assert (row(), job.priority, job.queue) == (before, 5, "theirs")

    clash = form.submit(queue="mine")
    assert clash.status == 409 and "to: theirs" in clash.text("#field-queue + #refusal") and job.queue == "theirs"
    clash.submit(timeout="", max_retries="")
    assert (job.queue, job.timeout, job.max_retries) == ("mine", None, 3)

    db.execute("delete from wake.jobs")
    orphan = form.submit(name="again")
    assert "has been deleted meanwhile" in orphan.text("#refusal")
    assert orphan.submit().text("h1") == "again"


def test_an_alert_and_a_finished_one_off_are_not_disturbed_by_an_edit(db, page):
    one_off = db.insert()
    db.sweep()
    alert = db.value("select wake.alert('mail', 'cat', kind => 'shell')")

    page.open(f"/jobs/{one_off.id}/edit").submit(command="select 2")
    page.open(f"/jobs/{alert}/edit").submit(schedule="every 5 minutes")

    assert (one_off.command, one_off.status) == ("select 2", "succeeded")
    assert db.rows("select kind, schedule from wake.jobs where id = %s", alert) == [("wake.alert", "every 5 minutes")]
