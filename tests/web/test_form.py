"""The form for a new job, and its preview."""

from datetime import timedelta

from pgwake.web.screens.fields import PRESETS
from support.database import utc


def preview(page, address="/jobs/new", **typed):
    return page.change(f"{address}/preview", **{"command": "select 1"} | typed)


def test_the_preview_gives_the_words_and_the_five_slots_that_the_job_will_have(db, clock, page):
    db.execute("insert into wake.blackouts (calendar, starts) values ('holidays', '2027-01-06')")

    weekdays = preview(page, schedule="0 7 * * mon-fri", timezone="Asia/Tokyo", skip_during="holidays")

    assert weekdays.text("strong") == "At 07:00, Monday to Friday"
    assert weekdays.texts("li") == [
        f"{name} 2027-01-{day:02} 07:00:00 JST"
        for name, day in (("Tue", 5), ("Thu", 7), ("Fri", 8), ("Mon", 11), ("Tue", 12))
    ]
    assert len(preview(page, schedule="@daily", ends_at="2027-01-07").texts("li")) == 2
    assert "Minutes run from 0 to 59" in preview(page, schedule="61 * * * *").text(".refusal")
    assert preview(page).text("strong") == "When is it to run?"
    assert preview(page, when="now").text("strong") == "Once, as soon as you save it"
    once = preview(page, next_due_at="2027-01-05 09:00", timezone="Asia/Tokyo")
    assert once.texts("p") == ["Once, at Tue 2027-01-05 09:00:00 JST"]
    assert "has passed" in preview(page, next_due_at="2025-01-05").text(".refusal")
    assert "until it has a command" in preview(page, schedule="@daily", command="").text(".refusal")
    assert preview(page, schedule="0 9 * * *", timezone="Europe/Berlin", starts_at="2027-03-27").texts("li")[:2] == [
        "Sat 2027-03-27 09:00:00 CET",
        "Sun 2027-03-28 09:00:00 CEST",
    ]

    job = db.insert(schedule="every 1 hour")
    clock.advance("10 minutes")
    assert page.open(f"/jobs/{job.id}/edit").texts("#preview li")[0] == "Mon 2027-01-04 09:00:00 UTC"


def test_the_preview_changes_nothing_wakes_nobody_and_uses_up_no_id(db, page):
    db.insert(name="root", schedule="@daily")
    listener = db.connect()
    listener.execute("listen wake")
    tables = db.column(
        "select oid::regclass::text from pg_class where relnamespace = 'wake'::regnamespace and relkind = 'r'"
    )

    def everything():
        return [db.rows(f"select t::text from {table} t order by 1") for table in tables]

    before = everything()
    for typed in ({"when": "now", "name": "new"}, {"when": "after", "after": "root"}, {"when": "manual"}):
        assert not preview(page, **typed).texts(".refusal")
    assert preview(page, "/jobs/1/edit", schedule="@hourly", name="other").text("strong") == "Every hour, on the hour"

    assert everything() == before and not list(listener.conn.notifies(timeout=0))
    assert page.open("/jobs/new").submit(when="now", command="select 1").text("h1") == "Job 2"
    assert list(listener.conn.notifies(timeout=10, stop_after=1))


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


def test_a_job_runs_at_once_only_if_that_was_chosen(db, page):
    form = page.open("/jobs/new")
    assert "when" not in form.fields()

    assert "Choose when it is to run" in form.submit(command="select 1").text("#refusal")
    for when, field in {"once": "next_due_at", "schedule": "schedule", "after": "after"}.items():
        assert "is empty" in form.submit(command="select 1", when=when).text(f"#field-{field} + #refusal")
    both = form.submit(command="select 1", schedule="@daily", next_due_at="2027-03-01 10:00")
    assert both.status == 422 and "Choose one of them" in both.text("#refusal")
    assert db.value("select count(*) from wake.jobs") == 0

    for when in ("manual", "once", "now"):
        both.submit(when=when, name=when)
    assert db.column("select schedule from wake.jobs order by id") == ["@manual", None, None]
    assert [run.name for run in db.scan()] == ["now"]


def test_a_time_means_what_people_mean_by_it(db, page):
    form = page.open("/jobs/new")

    for typed, meant in {
        "2027-02-01 09:00 UTC+3": "2027-02-01 06:00",
        "2027-02-01 09:00 gmt-03:30": "2027-02-01 12:30",
        "2027-02-01T09:00Z": "2027-02-01 09:00",
        "2027-02-01 9:00 pm": "2027-02-01 20:00",
        "2027-07-01 09:00": "2027-07-01 07:00",
    }.items():
        form.submit(command="select 1", timezone="Europe/Berlin", next_due_at=typed)
        assert db.value("delete from wake.jobs returning next_due_at") == utc(meant), typed


def test_the_form_offers_the_kinds_queues_and_zones_that_exist_and_presets_that_parse(db, page):
    db.insert(kind="greet", queue="mail")
    db.execute("insert into wake.queues (name) values ('nights')")
    db.scan(0, kinds=["resize"], queues=["images"])

    form = page.open("/jobs/new")

    def offered(column):
        return {option["value"] for option in form.html.select(f"#{column}-choices option")}

    assert offered("kind") == {"sql", "shell", "http", "wake.gate", "greet", "resize"}
    assert offered("queue") == {"default", "mail", "nights", "images"}
    assert {"UTC", "Europe/Berlin"} <= offered("timezone") and "CET" not in offered("timezone")
    assert all(db.value("select wake.next_slot(%s)", schedule) for schedule in PRESETS.values())
    assert form.texts(".cron th") == ["Minute", "Hour", "Day", "Month", "Weekday"]


def test_a_refusal_stands_beside_its_field_keeps_what_was_typed_and_is_foretold_by_the_preview(db, page):
    db.insert(name="taken", schedule="@daily")
    form = page.open("/jobs/new")
    good = {"name": "new", "schedule": "@daily", "command": "select '<b>'"}

    for field, value, words, others in [
        ("name", "taken", "already has this name", {}),
        ("name", "123", "Add a letter", {}),
        ("command", "", "needs a command", {}),
        ("command", "a\0b", "NUL", {}),
        ("schedule", "0 25 * * *", "Hours run from 0 to 23", {}),
        ("timezone", "CET", "Europe/Berlin", {}),
        ("args", "{oops", "is not JSON", {}),
        ("args", '{"transaction": "name"}', "is not a boolean", {}),
        ("timeout", "soon", "not a length of time", {}),
        ("timeout", "10", "needs its unit", {}),
        ("spread", "1h30", "needs its unit", {}),
        ("timeout", "1 hour 30", "needs its unit", {}),
        ("timeout", "", "a gate needs a timeout", {"kind": "wake.gate", "command": ""}),
        ("command", "select 1", "a gate has no command", {"kind": "wake.gate", "timeout": "1 hour"}),
        ("max_retries", "many", "not a whole number", {}),
        ("retry_delay", "-1 s", "from zero to a year", {}),
        ("priority", "101", "Higher goes first", {}),
        ("owner", "nobody here", "Create the role first", {}),
        ("dedupe_key", "k", "Only a one-off", {}),
        ("ends_at", "2027-01-01", "is not after “Starts at”", {"starts_at": "2028-01-01"}),
        ("starts_at", "01/05/27 09:00", "start with its year", {}),
        ("next_due_at", "01/05/27 09:00", "start with its year", {"schedule": ""}),
        ("next_due_at", "2027-02-30 10:00", "no such time", {"schedule": ""}),
        ("next_due_at", "2027-03-01 10:00 EST", "with an offset", {"schedule": ""}),
        ("skip_during", "queue", "has no row in wake.blackouts", {}),
        ("spread", "1 hour", "has no schedule", {"schedule": "", "when": "now"}),
        ("after", "timeout", "does not exist", {"schedule": ""}),
    ]:
        typed = good | others | {field: value}
        refused = form.submit(**typed)

        assert refused.status == 422, field
        assert words in refused.text(f"#field-{field}[aria-invalid] + #refusal"), field
        assert not refused.html.select("details:not([open]) #refusal")
        assert typed.items() <= refused.fields().items()
        foretold = preview(page, **typed)
        assert foretold.texts(".refusal"), field
        assert not foretold.texts("li") or (field, value) == ("command", ""), field  # which people often write last
    assert db.value("select count(*) from wake.jobs") == 1
    assert refused.submit(after="", schedule="@daily").text("h1") == "new"


def test_a_constraint_of_the_users_own_is_refused_in_words(db, page):
    db.execute("alter table wake.jobs add constraint no_shell check (kind <> 'shell')")
    form = page.open("/jobs/new")

    refused = form.submit(when="now", kind="shell", command="true")

    assert "the database's own rule “no_shell” does not allow this" in refused.text("#refusal")
    assert refused.submit(kind="sql").messages == ["The job was created."]
