"""Upcoming."""

import re

from support.bulk import add_jobs
from support.flows import step
from support.pages import fail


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
    assert day.texts("#crowded tbody tr")[:2] == ["Tue 03:00 UTC crowded3 a, b, c", "Mon 08:30 UTC 1 hourly"]
    assert len(week.html.select(".bar .caution")) == 7
    assert day.texts("#blackouts tbody tr") == [
        "closedStocktaking 2027-01-04 21:00to 2027-01-05 03:00, Asia/Tokyo hourly"
    ]
    assert week.texts("#blackouts td:first-child .name") == ["closed", "later"]

    def stretch(rect):
        return float(rect["x"][:-1]), float(rect["x"][:-1]) + float(rect["width"][:-1])

    [(start, end)] = map(stretch, day.html.select(f"#lane-{hourly.id} .blackout"))
    marks = [stretch(mark)[0] for mark in day.html.select(f"#lane-{hourly.id} .busy")]
    assert len(marks) == 18 and sum(x < start for x in marks) == 4 and not any(start <= x < end for x in marks)


def test_a_minute_a_bar_and_a_blackout_each_lead_to_all_their_jobs(db, page):
    db.execute("insert into wake.blackouts values ('closed', '2027-01-04 21:00', '2027-01-04 23:00', null)")
    add_jobs(db, 30, schedule="'0 3 * * *'", next_due_at="'2027-01-05 03:00Z'")
    for name, schedule in {"before": "59 2", "soon after": "1 3", "next bar": "10 3", "last": "0 8"}.items():
        db.insert(name=name, schedule=f"{schedule} * * *")
    for name, hour in {"a": 21, "b": 22, "c": 22, "d": 22, "early": 20, "late": 23}.items():
        db.insert(name=name, schedule=f"0 {hour} * * *", skip_during=["closed"])

    screen = page.open("/upcoming")

    assert screen.text("#peak") == "The busiest minute is Tue 03:00 UTC, with 30 jobs."
    assert re.fullmatch(r"job\d+, job\d+, job\d+ and 27 more", screen.texts("#crowded tbody td")[2])
    assert sorted(page.walk(*screen.links("#peak a"))) == list(range(1, 31))
    assert sorted(page.walk(*screen.links(".bar:has(.caution)"))) == [*range(1, 31), 32]
    assert screen.texts("#blackouts td")[2] == "a, b, c and 1 more"
    assert screen.follow("closed", "#blackouts").names == ["a", "b", "c", "d"]
    assert screen.text("#timeline h2") == "36 runs of 36 jobs"
    assert screen.follow("See them all").text("#selection strong") == "36 jobs"
    tomorrow = page.open("/upcoming?day=2027-01-05").follow("See them all")
    assert tomorrow.text("#selection").startswith("40 jobs that start from Tue 2027-01-05 00:00 UTC until Wed")


def test_any_day_can_be_chosen_and_is_a_day_on_the_readers_clock(db, page):
    db.insert(name="hourly", schedule="0 * * * *")
    for name in "ab":
        db.insert(name=name, schedule="0 12 28 3 *")
    db.insert(name="tomorrow", next_due_at="2027-01-05 22:00Z")
    page.cookies["pgwake_zone"] = "Europe/Berlin"

    spring, autumn = (page.open(f"/upcoming?day={day}") for day in ("2027-03-28", "2027-10-31"))

    assert spring.text("#timeline h2") == "25 runs of 3 jobs on Sunday, 2027-03-28"
    assert spring.text("#peak") == "The busiest minute is Sun 14:00 CEST, with 3 jobs."
    assert autumn.text("#timeline h2") == "25 runs of 1 job on Sunday, 2027-10-31"
    assert spring.follow("Tomorrow").text("#peak") == "The busiest minute is Tue 23:00 CET, with 2 jobs."


def test_retries_requests_and_steps_are_shown_and_what_a_pause_holds_is_not(db, page):
    fail(db, name="again", schedule=None, max_retries=3, retry_delay="2 hours")
    db.insert(name="asked", schedule="@yearly").update(execute_at="2027-01-04 12:00Z")
    db.insert(name="root", schedule="@daily")
    step(db, "load", "root"), step(db, "report", "load")
    db.insert(name="digest", schedule="@daily", queue="mail")
    db.execute("insert into wake.queues (name, paused) values ('mail', true)")

    screen = page.open("/upcoming")

    assert screen.text("#timeline h2") == "3 runs of 3 jobs"
    assert screen.texts(".lane :is(.name, .tag, .steps)") == [
        *("again", "retry", "asked", "asked for", "root", "then load, report")
    ]
    assert screen.text("#paused") == "The jobs of paused queues are left out: mail."

    db.execute("update wake.settings set paused = true")
    paused = page.open("/upcoming")
    assert "The scheduler is paused" in paused.text("#paused") and not paused.html.select(".lane")
