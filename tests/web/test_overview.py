"""The overview: one entry for each cause, with its jobs and the button that mends it."""

from support.bulk import add_jobs
from support.flows import drain, step
from support.pages import fail


def test_the_overview_shows_problems_with_their_fixes_and_runners_queues_and_runs(db, clock, page):
    db.insert(name="fine")
    db.sweep(runner="gone")
    clock.advance("3 hours")
    db.execute("insert into wake.queues values ('mail', 1, false), ('idle', null, true)")
    for _ in range(4):
        db.insert(queue="mail")
    db.scan(runner="here")
    assert page.open("/").text("#problems h2") == "All is well"
    assert page.open("/").text("head title") == "Overview · pgwake"

    db.insert(name="broken", max_retries=0)
    db.sweep(runner="here", error="no luck")
    overview = page.open("/")

    [problem] = db.rows("select * from wake.problems")
    assert overview.text("#problems h2") == "1 thing needs attention"
    assert overview.text("head title") == "⚠ 1 problem · Overview · pgwake"
    assert overview.texts("#problems li :is(h3, .error)") == ["broken is failing sql · queue default", "no luck"]
    assert overview.text("#problems pre") == problem.hint
    assert overview.texts("#runners tbody tr") == ["here all kinds · all queues 1 now"]
    assert overview.texts("#queues tbody tr") == ["mail full 3 oldest now 1 1", "idle paused 0 0 none"]
    assert overview.texts(".totals li") == ["1 succeeded", "1 failed", "0 cancelled"]
    assert overview.texts(".bar title") == [
        "From 08:00 UTC: 1 succeeded, 0 failed, 0 cancelled",
        "From 11:00 UTC: 0 succeeded, 1 failed, 0 cancelled",
    ]


def test_the_overview_says_when_a_closed_queue_next_starts_a_run(db, clock, page):
    db.execute("insert into wake.queues (name, open_during) values ('nights', '* 20-23 * * *')")

    assert page.open("/").texts("#queues .tag") == ["next start in 12 hours"]


def test_a_missing_runner_is_one_entry_however_many_jobs_wait_for_it(db, page):
    add_jobs(db, 1100, schedule="'@daily'")

    overview = page.open("/")

    assert overview.text("#problems h2") == "1 thing needs attention"
    assert overview.text("#problems li pre").startswith("pgwake run") and not overview.html.select("#problems form")
    assert overview.follow("1,100 jobs").text("#selection strong") == "1,100 jobs"


def test_failures_with_one_cause_share_an_entry_a_list_and_a_button(db, page, monkeypatch):
    for number in range(3):
        fail(db, f'cannot reach "host-{number}" after {number}00 ms', name=f"sync{number}")
    fail(db, "division by zero", name="report")
    monkeypatch.setattr("pgwake.web.screens.mending._MOST_AT_ONCE", 2)

    overview = page.open("/")

    assert overview.texts("#problems .error") == ['cannot reach "host-0" after 000 ms', "division by zero"]
    assert overview.texts("#problems form") == ["Try all 3 again", "Try again"]
    assert overview.follow("3 jobs").names == ["sync0", "sync1", "sync2"]

    assert overview.submit('[action="/retry"]').messages == [
        "2 jobs will be tried again, in turn.",
        "Press the button again for the other 1.",
    ]
    page.open("/").submit('[action="/retry"]')
    assert drain(db) == ["sync0", "sync1", "sync2"]
    assert page.change("/retry", cause=overview.fields('[action="/retry"]')["cause"]).messages == [
        "No job was tried again."
    ]

    assert overview.submit('[action="/jobs/4/retry"]').text("h1") == "Overview"
    assert drain(db) == ["report"] and page.open("/").text("#problems h2") == "All is well"


def test_a_pause_is_lifted_from_the_overview(db, page):
    db.scan()
    db.execute("insert into wake.queues (name, paused) values ('mail', true)")
    db.insert(name="letter", queue="mail")
    parent = db.insert(name="parent", enabled=False)
    db.insert(name="step", after=["parent"])
    db.execute("update wake.settings set paused = true")

    assert page.open("/").submit('[action="/resume"]').messages == ["The scheduler is resumed."]
    assert page.open("/").submit('[action="/resume-queue"]').messages == ["The queue mail is resumed."]
    assert page.open("/").submit(f'[action="/jobs/{parent.id}/resume"]').messages == ["parent is resumed."]

    assert sorted(drain(db)) == ["letter", "parent", "step"]
    assert page.change("/resume-queue", queue="other").messages == ["There is no queue other."]


def test_a_problem_with_very_many_causes_lists_a_few_and_leads_to_all_its_jobs(db, page):
    for letter in "ghijklmnopqr":
        fail(db, f"error {letter}")

    overview = page.open("/")

    assert (overview.text("#problems h2"), len(overview.texts("#problems li"))) == ("12 things need attention", 10)
    assert len(overview.follow("See all its jobs").names) == 12


def test_a_flow_with_two_failed_steps_is_mended_by_one_button(db, page):
    db.insert(name="root", schedule="@daily")
    step(db, "left", "root"), step(db, "right", "root"), step(db, "end", "left", "right")
    db.execute("select wake.requeue('root')")
    drain(db, failing=["left", "right"])

    assert page.open("/").submit("#problems form").messages == ["2 jobs will be tried again, in turn."]
    assert drain(db) == ["left", "right", "end"]
