"""A form does its work once, however often it is sent."""

from concurrent.futures import ThreadPoolExecutor

from support.database import eventually
from support.pages import Screen

TWICE = "That form was sent twice, and was carried out only once."
NEW = {"when": "now", "command": "select 1"}


def test_run_now_sent_twice_runs_the_job_once_and_a_fresh_form_runs_it_again(db, page):
    db.insert(name="report", schedule="@daily")
    screen = page.open("/jobs/1")

    screen.submit("#do-run")
    assert len(db.sweep()) == 1
    second = screen.submit("#do-run")

    assert db.sweep() == []
    assert (second.messages[0], second.messages[-1]) == ("report was asked to run now.", TWICE)
    second.submit("#do-run")
    assert len(db.sweep()) == 1


def test_the_same_form_is_new_work_with_other_values_and_after_a_refusal(db, clock, page):
    form = page.open("/jobs/new")
    assert [form.submit(**NEW).text("h1") for _ in range(2)] == ["Job 1", "Job 1"]
    assert form.submit(when="now", command="select 2").text("h1") == "Job 2"

    step = {"when": "after", "after": "parent", "command": "select 1", "name": "step"}
    assert form.submit(**step).status == 422
    db.insert(name="parent")
    assert form.submit(**step).text("h1") == "step"

    clock.advance("8 days")
    form.submit(when="now", command="select 3")
    assert db.value("select count(*) from wake._forms") == 1


def test_a_form_sent_at_the_same_time_to_two_apps_makes_one_job(db, serve, member):
    dsn = member("write").dsn
    one, other = serve(dsn), serve(dsn)
    fields = one.open("/jobs/new").fields() | NEW
    other.cookies = one.cookies
    waiting = "select count(*) from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
    holder = db.connect()

    with ThreadPoolExecutor() as threads:
        with holder.conn.transaction():
            holder.execute("lock table wake.jobs in share mode")  # so that all three are under way together
            sent = [
                threads.submit(page.post, "/jobs/new", data=fields, follow_redirects=False)
                for page in (one, one, other)
            ]
            eventually(lambda: db.value(waiting) == 3)
        answers = [Screen(one, each.result()).response for each in sent]

    assert [answer.headers["location"] for answer in answers] == ["/jobs/1"] * 3
    assert sum("sent+twice" in answer.headers["set-cookie"] for answer in answers) == 2
    assert db.value("select count(*) from wake.jobs") == 1


def test_tabs_that_share_a_refresh_do_not_share_a_form(db, page):
    db.insert(schedule="@daily")
    for _ in range(2):
        Screen(page, page.get("/jobs/1", headers={"Pgwake-Refresh": "1"})).submit("#do-run")
        assert len(db.sweep()) == 1
