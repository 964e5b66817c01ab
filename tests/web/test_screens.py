"""What holds for every screen: with no jobs, with broken rows, and with a bad address."""

from urllib.parse import quote

from support.pages import open_gate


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


def test_a_bad_value_in_an_address_is_refused_in_words(db, page):
    db.insert(schedule="@daily")
    good = "2027-01-05T00:00:00Z"
    bad_times = ["soon", "2027-01-05", "2027-13-01T00:00Z", "0001-01-01T00:00+14:00", "9999-12-31T23:59-12:00"]
    bad = [
        *(f"/jobs?{name}={value}" for name in ("flow", "parent") for value in ("x", "1.5", 2**63)),
        *("/jobs?flow=1&step=x", "/jobs?parent=1&child=x", "/jobs?problem=x", "/jobs?calendar=closed"),
        *(f"/jobs?since={quote(time)}&until={quote(time)}" for time in bad_times),
        *(f"/jobs?since={good}{until}" for until in ("", "&until=2027-01-04T00:00Z", "&until=2027-02-01T00:00Z")),
        *(f"/upcoming?day={day}" for day in ("x", "2027-02-30", "2027-01-03", "9999-12-31", "0001-01-01")),
        *("/upcoming?within=x", "/jobs/1/events?before=x", "/runs?status=x", "/jobs?after_id=1&after=x&sort=next"),
        *(f"/jobs?{query}=%00" for query in ("q", "queue", "problem", "problem=failing&cause", "flow=1&step")),
        f"/jobs?calendar=%00&zone=UTC&since={good}&until={good}",
    ]
    assert {address: page.open(address).status for address in bad} == dict.fromkeys(bad, 400)

    matching_nothing = [
        *("/jobs?flow=99", "/jobs?flow=1&step=failed", "/jobs?parent=-1", "/jobs?problem=failing&cause=%ff"),
        *(
            f"/jobs?since={time}&until={time}"
            for time in ("2027-W01-2T00:00Z", "9999-12-31T23:59Z", "0001-01-01T00:00Z", "2027-01-05T00:00%2B23:00")
        ),
        f"/jobs?calendar=x&zone=Mars&since={good}&until={good}",
        *("/jobs/1/events?before=99", "/jobs/99/events", "/upcoming?day=2036-12-31&within=week"),
    ]
    for address in matching_nothing:
        screen = page.open(address)
        assert screen.status == 200 and not screen.names and not screen.texts("main .note.caution"), address


def test_a_bad_value_in_a_form_changes_nothing(db, page):
    gate = open_gate(db)
    expects = page.open("/jobs/1/reject").fields()["expects"]

    assert page.open("/jobs/1/reject?expects=x").status == 409
    assert page.change("/jobs/1/approve", expects="x").status == page.change("/jobs/1/cancel").status == 409
    assert page.change("/jobs/1/reject", expects=expects, reason="\0").status == 422
    assert page.change("/retry", cause="\0").status == 400
    assert page.change("/jobs/new", when="x", command="select 1").status == 422
    assert [page.change(path).status for path in ("/jobs/1/x", "/jobs/99/approve", "/jobs/x/retry")] == [404] * 3
    assert page.open("/jobs/1/backfill").status == 200 and page.change("/jobs/1/backfill").status in (200, 422)
    db.scan()
    assert gate.runs == [] and page.open("/jobs/1").text(".titled .state") == "waiting for signal"
