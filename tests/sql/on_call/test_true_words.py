"""What is said of a job stays true after an edit, a pause or a crash."""

from support.alerts import make_alert, minutes


def why(db, job):
    return db.value("select wake.why(%s)", job.id)


def test_a_one_off_keeps_the_time_at_which_it_ended(db, clock):
    failed, cancelled = db.insert(max_retries=0), db.insert(next_due_at="2030-01-01")
    db.sweep(error="boom")
    db.execute("select wake.cancel(%s)", cancelled.id)
    clock.advance("1 hour")

    db.execute("update wake.jobs set priority = 1, last_error = null")

    assert "failed at 2027-01-04 08:00:00" in why(db, failed)
    assert "cancelled at 2027-01-04 08:00:00" in why(db, cancelled)


def test_a_failing_job_that_is_being_tried_again_is_not_told_to_retry(db, clock):
    job = db.insert(max_retries=0)
    db.sweep(error="boom")
    hint = "select hint from wake.problems where problem = 'failing'"
    assert "wake.retry" in db.value(hint)

    db.execute("select wake.retry(%s)", job.id)

    assert db.value(hint) == f"select wake.why({job.id}); -- another attempt is under way, or is about to start"


def test_a_run_whose_lease_has_expired_keeps_its_progress_but_has_no_eta(db, clock):
    db.insert(kind="slow")
    [run] = db.scan()
    clock.advance("10 seconds")
    db.execute("select wake.note_progress(array[%s::bigint], shares => '{0.5}')", run.run_id)
    assert db.value("select eta from wake.job_status") > clock.now

    clock.advance("1 minute")

    assert db.rows("select progress, eta from wake.job_status") == [(0.5, None)]


def test_an_alert_gives_a_gates_deadline_as_it_is_when_it_is_told(db, clock):
    make_alert(db, problems=["gate_open"])
    db.execute("select wake.mute('chat', '3 minutes')")
    gate = db.insert(kind="wake.gate", command=None, timeout="12 hours")
    db.scan()
    assert minutes(db, clock, 1) == []

    gate.update(timeout="1 hour")

    [message] = minutes(db, clock, 3)
    assert message["new"][0]["detail"] == "it waits for a signal until 2027-01-04 09:00:00 UTC"


def test_a_paused_gate_says_that_it_holds_its_signal_and_its_steps(db, clock):
    db.insert(name="root", schedule="@daily")
    gate = db.insert(name="gate", after=["root"], kind="wake.gate", command=None, timeout="1 hour")
    step = db.insert(name="step", after=["gate"])
    db.execute("select wake.requeue('root')")
    db.sweep()
    db.scan()
    db.execute("select wake.pause('gate')")

    assert 'cannot start, because "gate" before it is disabled' in why(db, step)
    clock.advance("2 hours")
    assert "has had no signal by its deadline" in why(db, gate)
    clock.advance("-90 minutes")
    assert db.value("select wake.signal('gate')")
    assert "takes this signal only once it is resumed" in db.notices[-1]
