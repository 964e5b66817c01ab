"""Editing a job changes what was edited, and nothing else."""

from support.batches import in_batches, make_orders
from support.database import Job, utc
from support.long_work import turn
from support.pages import fail, open_gate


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


def test_saving_one_field_of_any_sort_of_job_changes_only_that(db, page):
    jobs = {"finished one-off": db.insert()}
    db.sweep()
    jobs["failed one-off"] = fail(db, schedule=None)
    jobs["retrying one-off"] = fail(db, schedule=None, max_retries=3)
    jobs["gate"] = open_gate(db)
    make_orders(db, 100)
    jobs["batch job"] = in_batches(db, max_rows=10, sleep="1 hour")
    turn(db)
    jobs["running one-off"] = db.insert()
    db.scan()
    jobs |= {
        "due one-off": db.insert(dedupe_key="key"),
        "waiting one-off": db.insert(name="later", next_due_at="2027-10-31 00:30Z", timezone="Europe/Berlin"),
        "one-off step": db.insert(after=["later"]),
        "manual": db.insert(name="by hand", schedule="@manual"),
        "manual, in capitals": db.insert(schedule="@Manual"),
        "step": db.insert(name="step", after=["by hand"], run_when="always"),
        "paused": db.insert(schedule="@daily", spread="1 hour", enabled=False),
        "alert": Job(db, db.value("select wake.alert('mail', 'cat', kind => 'shell')")),
    }

    def row(job):
        return db.value(
            "select to_jsonb(j) - '{updated_at,_written_in}'::text[] from wake.jobs j where id = %s", job.id
        )

    for sort, job in jobs.items():
        before, form = row(job), page.open(f"/jobs/{job.id}/edit")
        assert not form.texts("#preview .refusal"), sort
        assert form.submit(priority="5").messages == ["Saved: priority."], sort
        assert row(job) == before | {"priority": 5}, sort


def test_an_alert_and_a_finished_one_off_are_not_disturbed_by_an_edit(db, page):
    one_off = db.insert()
    db.sweep()
    alert = db.value("select wake.alert('mail', 'cat', kind => 'shell')")

    page.open(f"/jobs/{one_off.id}/edit").submit(command="select 2")
    page.open(f"/jobs/{alert}/edit").submit(schedule="every 5 minutes")

    assert (one_off.command, one_off.status) == ("select 2", "succeeded")
    assert db.rows("select kind, schedule from wake.jobs where id = %s", alert) == [("wake.alert", "every 5 minutes")]


def test_a_job_can_change_from_each_way_of_running_to_another(db, page):
    db.insert(name="root", schedule="@daily")
    job = db.insert(name="report", schedule="@hourly")

    for typed, expected in [
        ({"when": "after", "after": "root"}, (None, ["root"], None)),
        ({"when": "manual"}, ("@manual", None, None)),
        ({"when": "once", "next_due_at": "2027-02-01 09:00"}, (None, None, utc("2027-02-01 09:00"))),
        ({"when": "schedule", "schedule": "@daily"}, ("@daily", None, utc("2027-01-05"))),
    ]:
        saved = page.open("/jobs/2/edit").submit(**typed)
        assert saved.status == 200, saved.text("#refusal")
        assert (job.schedule, job.after, job.next_due_at) == expected
    assert db.scan() == []


def test_a_time_is_edited_on_the_jobs_clock_and_cannot_be_cleared_to_run_at_once(db, page):
    job = db.insert(timezone="Europe/Berlin", next_due_at="2027-02-01 08:00Z")
    form = page.open("/jobs/1/edit")
    assert form.fields()["next_due_at"] == "2027-02-01 09:00"

    assert [form.submit(next_due_at="", when=when).status for when in ("once", "now")] == [422, 422]
    assert db.scan() == []

    form.submit(next_due_at="2027-07-01 09:00")
    assert job.next_due_at == utc("2027-07-01 07:00")
    page.open("/jobs/1/edit").submit(timezone="Asia/Tokyo")
    assert job.next_due_at == utc("2027-07-01 00:00")


def test_an_old_form_keeps_a_change_that_was_made_since_even_to_the_way_of_running(db, page):
    db.insert(name="root", schedule="@daily")
    job = db.insert(name="step", after=["root"])
    form = page.open("/jobs/2/edit")
    form.submit(timeout="1 hour")

    job.update(run_when="always")
    assert form.submit(timeout="1 hour", priority="1").messages == ["Saved: priority."]
    assert job.run_when == "always"

    job.update(after=None, run_when="succeeded", schedule="@hourly")
    assert form.submit(timeout="1 hour", priority="0", queue="slow").messages == ["Saved: queue."]
    assert (job.schedule, job.after, job.priority) == ("@hourly", None, 1)
