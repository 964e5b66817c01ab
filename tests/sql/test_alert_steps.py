"""An alert on some steps of a flow hears when a failure that it does not cover keeps them from running."""

import pytest

from support.alerts import KINDS, check, codes, make_alert

pytestmark = pytest.mark.usefixtures("clock")


def passes(db, clock, count, fails="extract"):
    """Runs a pass each minute. The alerts are checked during its first job, and after its last."""
    messages = []

    def run_all(runs):
        for run in runs:
            db.finish(run, "boom" if fails and run.name == fails else None)
        messages.extend(run.args["alert"] for run in runs if run.kind == "tell")
        return runs

    for _ in range(count):
        clock.advance("1 minute")
        runs = db.scan(kinds=KINDS)
        for _ in range(2):
            db.execute("select wake.requeue('chat')")
            check(db)
            run_all(runs)
            while runs := run_all(db.scan(kinds=KINDS)):
                pass
    return messages


def flow(db, schedule="* * * * *", **last_step):
    db.insert(name="extract", schedule=schedule, max_retries=0)
    db.insert(name="clean", after=["extract"], max_retries=0)
    return db.insert(name="billing-send", after=["clean"], **last_step)


@pytest.mark.parametrize("fails", ["extract", "clean"])
def test_a_step_that_is_skipped_in_every_pass_is_told_once_and_as_mended_when_it_has_run(db, clock, fails):
    make_alert(db, jobs="billing-%")
    flow(db)
    assert passes(db, clock, 2, fails=None) == []

    [skipped] = passes(db, clock, 5, fails)
    [mended] = passes(db, clock, 1, fails=None)

    [entry] = skipped["new"]
    assert (entry["job_name"], entry["problem"]) == ("billing-send", "skipped")
    assert entry["detail"] == f'it was skipped, because job "{fails}" before it failed'
    assert [(e["problem"], e["outcome"]) for e in mended["resolved"]] == [("skipped", "mended")]


def test_a_skipped_one_off_is_told_too(db, clock):
    make_alert(db, jobs="billing-%")
    flow(db, schedule=None)
    [skipped] = passes(db, clock, 3)

    db.execute("select wake.requeue('extract')")
    [mended] = passes(db, clock, 2, fails=None)

    assert codes(skipped) == [["skipped"], []] and mended["resolved"][0]["outcome"] == "mended"


def test_a_step_is_not_mended_by_pausing_the_job_that_failed(db, clock):
    make_alert(db, jobs="billing-%")
    flow(db)
    assert len(passes(db, clock, 1)) == 1

    db.execute("select wake.pause('extract')")

    assert passes(db, clock, 3) == []


@pytest.mark.parametrize(
    ("problems", "told"), [(None, ["failing", "gave_up"]), (["skipped"], ["skipped"])], ids=["all", "skipped alone"]
)
def test_an_alert_that_tells_of_the_failure_itself_leaves_its_steps_out(db, clock, problems, told):
    make_alert(db, problems=problems)
    flow(db)

    assert list(map(codes, passes(db, clock, 3))) == [[told, []]]


@pytest.mark.parametrize("run_when", ["failed", "always"])
def test_a_step_that_runs_after_a_failure_is_no_news(db, clock, run_when):
    make_alert(db, jobs="billing-%")
    step = flow(db, run_when=run_when)

    assert passes(db, clock, 2, fails=None) + passes(db, clock, 2) == []
    assert step.runs


def test_a_step_is_no_news_while_its_parent_still_has_retries(db, clock):
    make_alert(db, jobs="billing-%")
    db.insert(name="extract", schedule="@yearly", execute_at=clock.now, max_retries=3, retry_delay="1 second")
    db.insert(name="billing-send", after=["extract"])

    assert passes(db, clock, 3) == []
    assert list(map(codes, passes(db, clock, 1))) == [[["skipped"], []]]
