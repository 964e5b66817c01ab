"""Gates and wake.signal."""

import psycopg
import pytest

from support.database import Job, utc
from support.flows import drain, names, problems, states, step, why
from support.long_work import state, statuses

SLOT = "2027-01-04 08:00Z"
WRONG_STATE = psycopg.errors.ObjectNotInPrerequisiteState


def signal(db, job="approve", **arguments):
    named = "".join(f", {name} => %s" for name in arguments)
    return db.value(f"select wake.signal(%s{named})", job, *arguments.values())


@pytest.fixture
def gate(db, clock):
    """A daily flow whose root is due: verify, approve, publish."""
    db.insert(name="verify", schedule="0 8 * * *", next_due_at=clock.now)
    gate_id = db.value("select wake.schedule('approve', after => '{verify}', kind => 'wake.gate', timeout => '12 h')")
    step(db, "publish", "approve")
    return Job(db, gate_id)


def one_off(db, **columns):
    return db.insert(**{"name": "approve", "kind": "wake.gate", "command": None, "timeout": "1 hour"} | columns)


def test_a_gate_waits_for_its_signal_and_then_succeeds_with_the_result(db, clock, gate, call):
    assert drain(db) == ["verify"]
    assert (state(gate), states(db, "verify")["approve"]) == ("waiting_for_signal",) * 2
    assert "waits for a signal until 2027-01-04 20:00:00 UTC" in why(db, "approve")
    assert problems(db) == db.rows("table wake.due") == gate.runs == []

    clock.advance("2 hours")
    assert signal(db, result='{"by": "finance"}') is True

    [run] = gate.runs
    assert (run.status, run.cause, run.started_at, run.finished_at) == ("succeeded", "after", utc(SLOT), clock.now)
    assert (call("result", gate), drain(db), gate.events) == ({"by": "finance"}, ["publish"], ["opened", "signalled"])


def test_a_signal_with_an_error_fails_the_gate_with_no_retry(db, gate):
    drain(db)
    assert signal(db, error="the totals are wrong")

    assert (statuses(gate), gate.last_error) == (["failed"], "the totals are wrong")
    assert states(db, "verify") == {"verify": "succeeded", "approve": "failed", "publish": "skipped"}


def test_any_scan_gives_a_gate_up_at_its_timeout_and_a_retry_opens_it_again(db, clock, gate, call):
    drain(db)
    clock.advance("11:59:00")
    assert db.value("select wake.next_scan_in('{other}', '{other}')::text") == "00:01:00"
    clock.advance("1 minute")
    db.scan(0, kinds=["other"], queues=["other"])
    assert (statuses(gate), gate.last_error) == (["timed_out"], "no signal came by 2027-01-04 20:00:00 UTC")
    assert signal(db) is False

    assert call("retry", gate) == 1
    db.scan()
    assert "until 2027-01-05 08:00:00 UTC" in why(db, "approve")
    assert signal(db, scheduled_for=SLOT) and drain(db) == ["publish"]


def test_a_signal_after_the_timeout_is_too_late_even_if_no_scan_has_come(db, clock, gate):
    drain(db)
    clock.advance("12 hours")

    assert (signal(db), statuses(gate)) == (False, ["timed_out"])


def test_a_gate_that_is_due_takes_a_signal_before_any_scan(db, gate):
    db.sweep()

    assert signal(db) and names(db.scan()) == ["publish"]


def test_only_the_first_signal_counts_and_its_event_names_the_role(db, clock, member, call):
    owner = member("write")
    gate = one_off(owner)

    assert [signal(owner, result="1"), signal(owner, result="2"), signal(owner, error="no")] == [True, False, False]
    assert call("result", gate) == 1
    assert db.column("select actor from wake.events where event = 'signalled'") == [owner.role]


@pytest.mark.parametrize("level", ["read", "write"])
def test_a_signal_needs_the_right_to_edit_the_gate(db, clock, member, level):
    gate = one_off(member("write"))

    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        signal(member(level))
    assert signal(gate.db)


def test_a_one_off_keeps_an_early_signal(db, clock):
    db.insert(name="build")
    gate = one_off(db, after=["build"])
    db.insert(name="ship", after=["approve"])

    assert [signal(db), signal(db)] == [True, False] and gate.status == "pending"
    assert "It has had its signal" in why(db, "approve")
    assert drain(db) == ["build", "ship"]


def test_a_recurring_gate_keeps_an_early_signal_only_for_the_slot_of_the_live_pass(db, clock, gate):
    with pytest.raises(WRONG_STATE, match="not open"):
        signal(db, scheduled_for=SLOT)
    [run] = db.scan()
    with pytest.raises(WRONG_STATE, match=r"(?s)not open yet.*scheduled_for => '2027-01-04 08:00:00 UTC'"):
        signal(db)
    with pytest.raises(WRONG_STATE, match="it is for 2027-01-05"):
        signal(db, scheduled_for="2027-01-05 08:00Z")

    assert [signal(db, scheduled_for=SLOT), signal(db, scheduled_for=SLOT)] == [True, False]
    db.finish(run)
    assert drain(db) == ["publish"]


def test_no_approval_opens_tomorrows_gate(db, clock, gate):
    drain(db)
    assert [signal(db), signal(db), signal(db, scheduled_for=SLOT)] == [True, False, False]
    drain(db)
    clock.advance("1 day")
    assert drain(db) == ["verify"]

    with pytest.raises(WRONG_STATE, match="it is for 2027-01-04"):
        signal(db, scheduled_for=SLOT)
    assert state(gate) == "waiting_for_signal"


@pytest.mark.parametrize("schedule", [None, "@daily"])
@pytest.mark.parametrize("first_try", ["failed", "still running"])
def test_rerunning_a_parent_discards_an_early_signal(db, clock, schedule, first_try):
    db.insert(name="root", schedule=schedule, execute_at=clock.now)
    db.insert(name="build", after=["root"], max_retries=0)
    gate = one_off(db, after=["build"])
    db.sweep()
    [run] = db.scan()
    assert signal(db, scheduled_for=SLOT)
    if first_try == "failed":
        db.finish(run, "boom")
    db.execute("select wake.requeue('build')")
    db.finish(run)
    drain(db)

    assert state(gate) == "waiting_for_signal"


def test_a_gate_that_is_cancelled_has_no_result_from_yesterday(db, clock, gate, call):
    drain(db)
    signal(db, result="1")
    drain(db)
    clock.advance("1 day")
    drain(db)
    call("cancel", gate)

    assert (call("result", gate), states(db, "verify")["approve"], problems(db)) == (None, "cancelled", [])


def test_a_pause_holds_a_gate_and_its_signal(db, clock, gate, call):
    drain(db)
    call("pause", gate)
    assert signal(db) and drain(db) == []
    clock.advance("13 hours")
    call("resume", gate)

    assert drain(db) == ["publish"]


def test_a_new_timeout_moves_the_deadline_and_a_requeue_does_not(db, clock, gate, call):
    drain(db)
    clock.advance("1 hour")
    call("requeue", gate)
    db.scan()
    assert "until 2027-01-04 20:00:00" in why(db, "approve")

    gate.update(timeout="15 hours")
    db.scan()
    assert "until 2027-01-04 23:00:00" in why(db, "approve") and gate.events.count("opened") == 1


def test_a_gate_with_a_schedule_of_its_own_opens_for_each_slot(db, clock):
    gate = one_off(db, schedule="0 * * * *", timeout="30 minutes")
    for hour in (9, 10):
        clock.set(f"2027-01-04 {hour:02}:00Z")
        assert db.scan(kinds=["wake.gate"]) == [] and signal(db)

    assert [run.scheduled_for.hour for run in gate.runs] == [9, 10]


def test_a_gate_holds_no_place_and_wake_work_serves_it(db, clock):
    db.execute("insert into wake.queues (name, max_running) values ('default', 1)")
    parent = db.insert(command="select wake.spawn(kind => 'wake.gate', timeout => '1 hour'), wake.spawn('select 1')")
    db.execute("call wake.work()")
    [(gate_id, _), (_, status)] = db.rows("select job_id, status from wake.children(%s)", parent.id)
    assert status == "succeeded"

    clock.advance("1 hour")
    db.execute("call wake.work()")
    assert (Job(db, gate_id).status, parent.status) == ("failed", "failed")


def test_its_opening_is_news_once_with_the_call_that_signals_it(db, clock, gate):
    def news():
        clock.advance("1 minute")
        db.execute("select wake.check_alerts('test', null)")
        return [item for run in db.sweep(kinds=["tell"]) for item in run.args["alert"]["new"]]

    db.execute("select wake.alert('ops', null, kind => 'tell', problems => '{gate_open}')")
    drain(db)
    [item] = news()
    assert (item["problem"], item["job_name"], news()) == ("gate_open", "approve", [])

    assert db.value(item["hint"]) is True and news() == []


@pytest.mark.parametrize(
    ("columns", "complaint"), [({"timeout": None}, "needs a timeout"), ({"command": "select 1"}, "has no command")]
)
def test_a_gate_needs_a_timeout_and_has_no_command(db, columns, complaint):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=complaint):
        one_off(db, **columns)


def test_bad_signals_and_edits_are_refused(db, gate):
    drain(db)
    for job, arguments in ("verify", {}), ("approve", {"result": "1", "error": "no"}), ("approve", {"error": ""}):
        with pytest.raises(psycopg.errors.InvalidParameterValue):
            signal(db, job, **arguments)
    with pytest.raises(WRONG_STATE, match="cannot stop being a gate"):
        gate.update(kind="sql", command="select 1")

    assert state(gate) == "waiting_for_signal"


def test_a_gate_that_a_users_trigger_refuses_stops_no_other(db, clock):
    stuck, fine = one_off(db), one_off(db, name="other")
    db.execute(
        f"""create function refuse() returns trigger language plpgsql as 'begin raise exception ''no''; end';
            create trigger refuse before update on wake.jobs for each row when (new.id = {stuck.id})
            execute function refuse()"""
    )
    db.scan()

    assert (state(fine), problems(db)) == ("waiting_for_signal", [("approve", "cannot_run")])


def test_a_paused_gate_takes_no_signal_after_its_timeout(db, clock):
    in_time, late = (db.insert(kind="wake.gate", command=None, timeout="1 hour") for _ in range(2))
    db.scan()
    db.execute("update wake.jobs set enabled = false")

    clock.advance("59 minutes")
    assert db.value("select wake.signal(%s)", in_time.id) is True
    clock.advance("1 minute")
    assert db.value("select wake.signal(%s)", late.id) is False
    db.execute("update wake.jobs set enabled = true")
    db.scan()
    assert (in_time.status, late.status) == ("succeeded", "failed")
