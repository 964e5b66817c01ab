"""What an alert tells, and when. A stand-in runner checks the alerts and takes their deliveries."""

import pytest
from psycopg.errors import InsufficientPrivilege, InvalidParameterValue, ObjectNotInPrerequisiteState

from support.alerts import KINDS, check, codes, make_alert, minutes, work


@pytest.fixture
def alert(db, clock):
    return lambda name="chat", by=db, **options: make_alert(by, name, **options)


def test_no_news_makes_no_message(db, clock, alert):
    alert_id = alert()
    db.insert(schedule="* * * * *")

    assert minutes(db, clock, 3) == []
    assert db.column("select output from wake.runs where job_id = %s", alert_id) == ["no news"] * 3
    assert db.rows("select * from wake.problems") == []


def test_a_job_that_fails_each_minute_for_ten_hours_makes_two_messages(db, clock, alert):
    alert()
    job = db.insert(name="sync", schedule="* * * * *")

    messages = minutes(db, clock, 18, step=10, job_error="boom")  # with its retries
    messages += minutes(db, clock, 30, step=1200, job_error="boom")
    [started] = messages
    [mended] = minutes(db, clock, 3)

    assert "failing" in codes(started)[0] and started["resolved"] == []
    assert started["new"][0] == {
        "job_id": job.id,
        "job_name": "sync",
        "problem": "failing",
        "detail": 'its last run failed with "boom"',
        "hint": f"select wake.retry({job.id}); -- once the cause is mended; "
        f"or accept it: select wake.dismiss({job.id});",
    }
    for part in (db.conn.info.dbname, "`sync`", "failing", "boom", "wake.retry"):
        assert part in started["text"]
    assert mended["new"] == [] and "failing" in codes(mended)[1]


def test_an_alert_for_gave_up_alone_also_tells_once_and_then_of_the_mend(db, clock, alert):
    alert(problems=["gave_up"])
    db.insert(schedule="* * * * *", max_retries=0)

    messages = minutes(db, clock, 5, job_error="boom") + minutes(db, clock, 3)

    assert list(map(codes, messages)) == [[["gave_up"], []], [[], ["gave_up"]]]
    assert "boom" in messages[0]["new"][0]["detail"]


def test_a_problem_that_stays_is_told_again_after_remind(db, clock, alert):
    alert(remind="2 hours")
    db.insert(schedule="@yearly", kind="unserved")

    assert len(minutes(db, clock, 1)) == 1
    assert minutes(db, clock, 3, step=1800) == []
    [reminder] = minutes(db, clock, 2, step=1800)
    assert codes(reminder) == [["no_runner"], []] and "unserved" in reminder["text"]


@pytest.mark.parametrize(("failures", "most_items"), [(10_000, 20_000), (300, 120)], ids=["listed", "a flood"])
def test_many_failures_make_one_message_and_their_mend_another(db, clock, alert, failures, most_items):
    db.execute(f"create or replace function wake._most_items() returns int immutable return {most_items}")
    alert()
    db.execute(
        "insert into wake.jobs (command, status, last_error) select 'x', 'failed', 'boom' from generate_series(1, %s)",
        failures,
    )

    [message] = minutes(db, clock, 2)
    assert len(message["new"]) == 100 and len(message["text"].splitlines()) < 20
    assert f"and {min(failures, most_items) - 3} more" in message["text"]

    db.execute("delete from wake.jobs where status = 'failed' and id < 50")
    assert len(minutes(db, clock, 1)) == (failures < most_items)
    db.execute("delete from wake.jobs where status = 'failed'")
    assert list(map(codes, minutes(db, clock, 2))) == [[[], ["failing"]]]


def test_a_receiver_that_is_down_for_an_hour_loses_no_news(db, clock, alert):
    alert()
    brief = db.insert(name="brief", schedule="@yearly", kind="unserved")
    assert minutes(db, clock, 2, receiver_error="503") == []
    brief.update(kind="sql")
    db.insert(name="lasting", schedule="@yearly", kind="unserved")
    assert minutes(db, clock, 6, step=600, receiver_error="503") == []
    assert db.value("select count(*) from wake.jobs where kind = 'tell'") == 1
    assert "has not been delivered" in db.value("select wake.why('chat')")
    assert 'messages of alert "chat"' in db.value("select detail from wake.problems where problem = 'failing'")

    [message] = minutes(db, clock, 3)

    assert [entry["job_name"] for entry in message["new"]] == ["brief", "lasting"]
    assert [entry["job_name"] for entry in message["resolved"]] == ["brief"]
    assert "job `brief` (mended since)" in message["text"] and "- mended: job `brief`" in message["text"]


def test_a_failed_delivery_is_news_for_other_alerts_only(db, clock, alert):
    alert("broken", kind="tell-too")
    alert("working")
    db.execute("select wake.test_alert('broken')")
    messages = []
    for _ in range(4):
        clock.advance("1 minute")
        for run in db.scan(kinds=KINDS):
            db.finish(run, "503" if run.kind == "tell-too" else None)
            messages.append((run.kind, run.args["alert"]))
        check(db)

    [(_, test), (told, message)] = messages
    assert "test of alert `broken`" in test["text"] and test["new"] == test["resolved"] == []
    assert told == "tell" and "the delivery of alert `broken`" in message["text"]


def test_one_delivery_is_outstanding_at_most(db, clock, alert):
    alert()
    db.insert(name="first", schedule="@yearly", kind="unserved")
    work(db)
    check(db)
    [under_way] = db.scan(kinds=KINDS, lease="1 hour")
    db.insert(name="second", schedule="@yearly", kind="unserved")
    clock.advance("30 seconds")
    db.execute("select wake.requeue('chat')")
    check(db)
    assert db.scan(kinds=KINDS) == []

    db.finish(under_way)
    [message] = minutes(db, clock, 2)
    assert [entry["job_name"] for entry in message["new"]] == ["second"]


def test_two_runners_do_not_check_one_alert_at_once(db, alert):
    alert()
    other = db.connect()
    with db.conn.transaction():
        assert db.value("select wake.check_alerts('one', null)")
        assert not other.value("select wake.check_alerts('two', null)")
    assert not other.value("select wake.check_alerts('two', null)")


def test_news_is_not_told_again_when_its_delivery_outlives_the_retention(db, clock, alert):
    db.execute("update wake.settings set retention = '0'")
    alert()
    db.insert(schedule="@yearly", kind="unserved")

    assert len(minutes(db, clock, 4)) == 1
    assert db.value("select count(*) from wake.jobs where kind = 'tell'") == 0


def test_a_delivery_goes_before_any_backlog_and_within_the_sweep_that_checked(db, clock, alert):
    alert()
    db.insert(schedule="@yearly", kind="unserved")
    db.insert(execute_at="2020-01-01Z")
    began = clock.now
    clock.advance("5 seconds")

    assert db.value("select wake.check_alerts('test', null, %s)", began)

    assert db.column("select kind from wake.scan('test', 1, %s, due_by => %s)", KINDS, began) == ["tell"]
    clock.advance("2 minutes")
    assert not db.value("select wake.check_alerts('test', null, %s)", began)


def test_jobs_and_problems_narrow_an_alert(db, clock, alert):
    alert(jobs="billing-%", problems=["no_runner", "triggers_disabled"])
    for name in ("billing-a", "other", None):
        db.insert(name=name, schedule="@yearly", kind="unserved")
    db.insert_without_triggers(name="billing-b", schedule="nonsense")
    db.execute("alter table wake.jobs disable trigger d_new_work")

    [message] = minutes(db, clock, 1)
    assert [(e["job_name"], e["problem"]) for e in message["new"]] == [
        (None, "triggers_disabled"),
        ("billing-a", "no_runner"),
    ]

    alert(jobs="", problems=["no_runner"])
    [message] = minutes(db, clock, 2)
    assert [entry["job_name"] for entry in message["new"]] == [None] and message["resolved"] == []


def test_a_name_or_an_error_never_becomes_markup_or_a_mention(db, clock, alert):
    alert()
    name = "<!channel> `*loud*` @everyone\n~!rm"
    db.insert(name=name, max_retries=0)

    [message] = minutes(db, clock, 1, job_error="<https://example.com|click> & @here")

    assert message["new"][0]["job_name"] == name
    assert "job `&lt;!channel&gt; '*loud*' @ everyone ~!rm`" in message["text"]
    assert "&lt;https://example.com|click&gt; &amp; @ here" in message["text"]


def test_each_kind_gets_the_message_in_its_own_way(db, alert):
    alert("hook", kind="http", command="env:HOOK", args={"headers": {"X-Team": "ops"}})
    alert("mail", kind="shell", command="mail ops")
    db.execute("select wake.test_alert(name) from wake.jobs")

    runs = {run.kind: run for run in db.scan()}

    assert runs["http"].command == "env:HOOK" and runs["http"].args["headers"] == {"X-Team": "ops"}
    assert set(runs["http"].args["body"]) == {"text", "new", "resolved"}
    assert "test of alert `mail`" in runs["shell"].args["stdin"]


def test_an_alert_is_a_job_that_is_never_handed_out(db, clock, alert):
    alert_id = alert()
    assert alert(every="5 minutes") == alert_id
    clock.advance("5 minutes")

    assert db.scan() == db.scan(kinds=["wake.alert"], queues=["default"]) == db.rows("select * from wake.due") == []
    assert db.value("select wake.next_scan_in() > '1 hour' and wake.next_check_in() = '0'")
    assert "has been due since" in db.value("select wake.why('chat')")

    db.execute("select wake.pause('chat')")
    assert db.value("select wake.next_check_in()") is None
    db.execute("select wake.resume('chat'), wake.requeue('chat'), wake.test_alert('chat')")
    assert db.value("select wake.check_alerts('test', null)")
    db.execute("select wake.unschedule('chat')")
    assert db.value("select count(*) from wake.jobs") == db.value("select count(*) from wake._alerts") == 0


def test_no_check_is_made_while_paused_or_in_another_environment(db, alert):
    alert()
    db.execute("update wake.settings set paused = true, environment = 'production'")
    assert not db.value("select wake.check_alerts('test', 'production')")

    db.execute("update wake.settings set paused = false")
    with pytest.raises(ObjectNotInPrerequisiteState):
        db.value("select wake.check_alerts('test', 'staging')")
    assert db.value("select wake.check_alerts('test', 'production')")


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("wake.alert('job', 'https://example.com')", "an ordinary job"),
        ("wake.schedule('chat', '@daily', 'select 1')", "is an alert"),
        ("wake.test_alert('job')", "not an alert"),
        ("wake.enqueue(kind => 'wake.alert')", "reserved"),
        ("wake.alert('a', kind => 'wake.alert')", "reserved"),
        ("wake.alert('a', null)", "needs a command"),
        ("wake.alert('a', 'x', problems => '{failng}')", '"failng" is not known'),
        ("wake.alert('a', 'x', problems => '{}')", "is empty"),
        ("wake.alert('a', 'x', jobs => 'a\\')", "LIKE pattern"),
        ("wake.alert('a', 'x', every => '10 ms')", "out of range"),
        ("wake.alert('a', 'x', remind => '-1 hour')", "out of range"),
        ("wake.alert('a', 'x', args => '[]')", "JSON object"),
    ],
)
def test_a_bad_alert_is_refused(db, alert, call, complaint):
    alert()
    db.insert(name="job")
    with pytest.raises(InvalidParameterValue, match=complaint) as refusal:
        db.execute(f"select {call}")
    assert refusal.value.diag.message_hint


def test_an_alert_that_could_not_deliver_is_a_problem_before_there_is_news(db, alert):
    alert_id = alert(kind="http", command="env:HOOK")
    db.scan(kinds=["sql"])

    [problem] = db.rows("select * from wake.problems")
    assert (problem.job_id, problem.problem) == (alert_id, "cannot_run")
    assert problem.hint == "pgwake run --allow http --http-env HOOK"
    db.scan(kinds=["http"])
    assert db.rows("select * from wake.problems") == []


def test_an_alert_tells_its_owner_only_what_the_owner_may_read(db, clock, alert, member):
    writer, other, reader, runner = member("write"), member("write"), member("read"), member("run")
    alert(by=writer)
    db.insert(schedule="@yearly", kind="unserved")
    for stranger in (other, reader):
        with pytest.raises(InsufficientPrivilege):
            stranger.execute("select wake.test_alert('chat')")
        with pytest.raises(InsufficientPrivilege):
            alert(by=stranger)
        with pytest.raises(InsufficientPrivilege):
            stranger.execute("select wake.check_alerts('test', null)")

    [message] = minutes(runner, clock, 1)
    assert message["new"] == [row._asdict() for row in writer.rows("select * from wake.problems")]
    assert db.column("select owner from wake.jobs where kind = 'tell'") == [writer.role]

    db.execute("select wake.revoke_access(%s)", writer.role)
    db.insert(schedule="@yearly", kind="unserved")
    assert minutes(runner, clock, 2) == []
    assert "may not read" in db.value("select wake.why('chat')")


def test_wake_work_checks_and_delivers_its_callers_alerts(db, clock, alert, member):
    writer = member("write")
    db.execute(f"create table inbox (message jsonb); grant insert on inbox to {writer.role}")
    deliver = """insert into inbox select j.args -> 'alert' from wake.jobs j join wake.runs r on r.job_id = j.id
                 where r.id = current_setting('wake.run_id')::bigint"""
    alert(by=writer, kind="sql", command=deliver)
    writer.insert(command="select 1 / 0", max_retries=0)

    writer.execute("call wake.work()")

    assert "division by zero" in db.value("select message ->> 'text' from inbox")
