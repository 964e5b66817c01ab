"""Writing, redefining and deleting flows, and what is checked at COMMIT."""

import pytest
from psycopg.errors import InsufficientPrivilege, InvalidParameterValue

from support.flows import drain, problems, states, step, why


@pytest.fixture
def app(db, clock, member):
    """A writer with the flow root -> a -> b."""
    app = member("write")
    app.execute("select wake.schedule('root', '@manual', 'select 1')")
    step(app, "a", "root")
    step(app, "b", "a")
    return app


def run_a_pass(db, root="root"):
    db.execute("select wake.requeue(%s)", root)
    return drain(db)


def stored(db):
    return [
        db.rows(f"select t::text from wake.{table} t order by 1")
        for table in (
            "jobs",
            "events",
            "_flow_jobs",
            "_flow_links",
            "_flow_work",
            "_passes",
            "_pass_steps",
            "_pass_links",
        )
    ]


def after(name, parents):
    return f"update wake.jobs set after = '{{{parents}}}' where name = '{name}'"


# Each edit, and the words that its error and hint must have.
BROKEN = {
    "insert into wake.jobs (command, after, dedupe_key) values ('select 1', '{a}', 'k')": ["recurring"],
    after("b", "a,typo"): ['"b"', '"typo"', "does not exist", "Create that job"],
    after("b", "999"): ['"b"', "999", "does not exist"],
    after("b", "b"): ['"b" after "b"', "Take one of them out"],
    after("a", "root,b"): ['"a" after "b"', '"b" after "a"'],
    "select wake.schedule('root', after => '{b}', command => 'select 1')": ['"root"', '"a"', '"b"', "each other"],
    after("b", "a,other"): ['"b"', '"root"', '"other"', "Make the other a step"],
    after("b", "a,once"): ['"b"', '"root"', '"once"', "either recurring or"],
    f"{after('c', 'a,b')}; select wake.schedule('b', '@daily', 'select 1')": ['"c"', '"root"', '"b"', "two roots"],
    "select wake.schedule('x', after => '{once}', command => 'select 1')": ['"once"', "use wake.enqueue"],
    "select wake.enqueue('select 1', after => '{a}')": ['"a"', "use wake.schedule"],
    "select wake.enqueue('select 1', after => '{x}'), wake.schedule('x', '@daily', 'select 1')": ['"x"', "recurring"],
    "select wake.schedule('x', after => '{y}', command => 'x'), wake.enqueue('x', name => 'y')": ['"x"', '"y"'],
    "select wake.schedule('b', '@daily', 'select 1', after => '{a}')": ['"b"', "both a schedule and", "first job"],
    "update wake.jobs set schedule = '@daily' where name = 'a'": ['"a"', "both a schedule and"],
    "update wake.jobs set next_due_at = '2030-01-01' where name = 'a'": ['"a"', "cannot be given a time"],
    "select wake.enqueue('select 1', at => '2030-01-01', after => '{once}')": ["cannot be given a time"],
    "update wake.jobs set dedupe_key = 'k' where name = 'a'": ["recurring", "Only a one-off"],
    "select wake.unschedule('root')": ['"a"', '"root" cannot be deleted', "delete its steps with it"],
    "select wake.unschedule('a')": ['"b"', '"a"'],
}


def test_an_edit_that_would_break_a_flow_is_refused_with_the_names_and_changes_nothing(db, app):
    step(app, "c", "b")
    app.execute("select wake.schedule('other', '@daily', 'select 1')")
    app.execute("select wake.enqueue('select 1', at => '2030-01-01', name => 'once')")
    before = stored(db)

    for edit, words in BROKEN.items():
        with pytest.raises(InvalidParameterValue) as refusal:
            app.execute(edit)
            pytest.fail(f"taken: {edit}")
        said = f"{refusal.value.diag.message_primary} {refusal.value.diag.message_hint}"
        assert [word for word in words if word not in said] == [], (edit, said)
        assert stored(db) == before, edit

    app.execute(after("c", "a,root"))
    assert run_a_pass(db) == ["root", "a", "b", "c"]


def test_a_flow_has_one_owner_and_changes_hands_as_a_whole(db, app, member):
    other, reader = member("write"), member("read")
    with pytest.raises(InvalidParameterValue, match=f'"spy" is owned by "{other.role}".* "a" by "{app.role}"'):
        step(other, "spy", "a")
    for name in ("root", "a", "b"):
        with pytest.raises(InvalidParameterValue, match="is owned by"):
            db.execute("update wake.jobs set owner = %s where name = %s", other.role, name)
    for edit in ("select wake.cancel('root')", "select wake.requeue('a')", after("b", "root")):
        with pytest.raises(InsufficientPrivilege):
            other.execute(edit)

    db.execute("update wake.jobs set owner = %s", other.role)

    step(other, "spy", "a")
    other.execute("select wake.requeue('root')")
    assert drain(member("run")) == ["root", "a", "b", "spy"]
    assert set(states(reader, "b").values()) == {"succeeded"} and "next pass" in why(reader, "b")


def test_rows_can_be_written_in_any_order_and_by_copy(db, app):
    with app.conn.transaction():
        step(app, "z", "y")
        step(app, "y", "x")
        app.execute("select wake.schedule('x', '@manual', 'select 1')")
    with app.conn.cursor().copy("copy wake.jobs (name, schedule, command, after) from stdin") as copy:
        copy.write("r\t\\N\tselect 1\t{q,q}\nq\t\\N\tselect 1\t{p}\np\t@manual\tselect 1\t{}\n")
    app.execute(f"{after('a', 'b')}; {after('b', 'root')}")  # a cycle, but only between the two statements

    assert [run_a_pass(db, root) for root in ("x", "p", "root")] == [list("xyz"), list("pqr"), ["root", "b", "a"]]
    assert db.value("select after from wake.jobs where name = 'p'") is None


def test_a_parent_is_deleted_together_with_its_steps_or_replaced_under_its_name(db, app):
    app.execute("select wake.unschedule('root'), wake.schedule('root', '@manual', 'select 2')")
    assert run_a_pass(db) == ["root", "a", "b"]

    app.execute("select wake.requeue('root')")
    db.sweep()
    [run] = db.scan()
    app.execute("select wake.unschedule('root'); select wake.unschedule('a'); select wake.unschedule('b')")
    assert db.heartbeat(run) == [run.run_id]
    db.finish(run, "stopped")

    assert db.scan() == [] and not any(stored(db)[2:])


def test_a_rename_keeps_the_link_even_if_another_job_takes_the_old_name(db, app):
    app.execute("update wake.jobs set name = 'start' where name = 'root'")
    app.execute("select wake.schedule('root', '@manual', 'select 1')")
    assert run_a_pass(db) == ["root"] and run_a_pass(db, "start") == ["start", "a", "b"]

    app.execute("update wake.jobs set name = name || '2'")
    assert run_a_pass(db, "start2") == ["start2", "a2", "b2"]

    unnamed = app.value("update wake.jobs set name = null where name = 'a2' returning id")
    assert db.value("select after from wake.jobs where name = 'b2'") == [str(unnamed)]
    assert run_a_pass(db, "start2") == ["start2", None, "b2"] and problems(db) == []


def test_a_deploy_that_repeats_the_definitions_disturbs_no_pass(db, clock, app):
    app.execute("select wake.requeue('root')")
    db.sweep()
    before = stored(db)
    clock.advance("1 s")

    app.execute("select wake.schedule('root', '@manual', 'select 1')")
    step(app, "a", "root")
    step(app, "b", "a")

    assert stored(db) == before and drain(db) == ["a", "b"]


def test_redefining_a_job_moves_it_into_a_flow_and_out_again(db, clock, app):
    definition = "select schedule, after, run_when, priority, next_due_at is not null from wake.jobs where name = 'c'"
    app.execute("select wake.schedule('c', '@daily', 'select 1')")
    app.execute("select wake.schedule('c', after => '{b}', command => 'x', run_when => 'always', priority => 5)")
    assert db.rows(definition.replace(" is not null", "")) == [(None, ["b"], "always", 5, None)]
    clock.advance("1 day")
    assert drain(db) == [] and run_a_pass(db) == ["root", "a", "b", "c"]

    app.execute("select wake.requeue('root')")
    db.sweep()
    app.execute("select wake.schedule('c', '@daily', 'select 1')")
    assert db.rows(definition.replace("null from", "null as timed from")) == [("@daily", None, "succeeded", 0, True)]
    assert drain(db) == ["a", "b"]

    app.execute("select wake.schedule('a', '@daily', 'select 1')")  # a becomes the root of b
    assert run_a_pass(db) == ["root"]
    clock.advance("1 day")
    assert drain(db) == ["a", "c", "b"] and problems(db) == []


def test_steps_that_bypassed_the_triggers_are_adopted_and_not_fired(db, clock):
    last = db.insert_without_triggers(name="b", after=["a"])
    db.insert_without_triggers(name="a", after=["root"])
    db.insert_without_triggers(name="root", schedule="0 9 * * *")

    assert db.scan() == []
    clock.advance("10 minutes")
    assert db.scan() == [] and problems(db) == []
    assert (last.status, last.next_due_at, last.events) == ("pending", None, ["adopted"])

    clock.advance("1 hour")
    assert drain(db) == ["root", "a", "b"]


def test_a_flow_that_was_broken_past_the_triggers_is_a_problem_and_stops_no_other(db, clock, app):
    app.execute("select wake.schedule('other', '@manual', 'select 1')")
    for name, parents, owner in [
        ("orphan", ["typo"], app.role),
        ("hen", ["egg"], app.role),
        ("egg", ["hen"], app.role),
        ("torn", ["root", "other"], app.role),
        ("stranger", ["root"], db.value("select current_user")),
    ]:
        db.insert_without_triggers(name=name, after=parents, owner=owner)
    db.insert_without_triggers(name="sound", after=["b"], owner=app.role)

    assert run_a_pass(db) == ["root", "a", "b", "sound"]

    found = {row.job_name: row for row in app.rows("select * from wake.problems")}
    words = {"orphan": "typo", "hen": "each other", "egg": "each other", "torn": "two roots", "stranger": "owned by"}
    assert {name: row.problem for name, row in found.items()} == dict.fromkeys(words, "broken_flow")
    for name, word in words.items():
        assert word in found[name].detail and word in why(app, name)
    assert 'pgwake_problems{problem="broken_flow"} 5\n' in app.value("select wake.metrics()")

    app.execute(after("orphan", "b"))
    app.execute(after("egg", "orphan"))
    for name in ("torn", "stranger"):
        db.execute(found[name].hint)
    clock.advance("10 seconds")  # hen was not edited, so it waits for the next try at adopting it
    assert run_a_pass(db) == ["root", "a", "b", "orphan", "sound", "egg", "hen"] and problems(db) == []

    db.execute("set session_replication_role = replica; delete from wake.jobs where name = 'egg'; reset all")
    assert problems(db) == [("hen", "broken_flow")]
    assert run_a_pass(db) == ["root", "a", "b", "orphan", "sound"]
    app.execute(app.value("select hint from wake.problems where problem = 'broken_flow'"))
    assert run_a_pass(db) == ["root", "a", "b", "orphan", "sound"] and problems(db) == []


def test_the_views_tell_the_truth_about_each_stage_of_a_pass(db, clock, app, member):
    reader = member("read")
    app.execute("select wake.schedule('root', '0 9 * * *', 'select 1')")

    def seen():
        return reader.rows("select state, next_run_at is not null as timed from wake.job_status order by job_id")

    assert seen() == [("waiting", True), ("waiting", False), ("waiting", False)]
    assert reader.column("select name from wake.upcoming()") == ["root"]
    clock.advance("1 hour")
    db.sweep()
    assert seen() == [("waiting", True), ("due", True), ("waiting", False)]
    assert reader.column("select name from wake.due") == ["a"] and 'waits for "a"' in why(reader, "b")
    assert 'last_success_timestamp_seconds{name="b"} 0\n' in reader.value("select wake.metrics()")
    assert 'pgwake_due_jobs{queue="default"} 1\n' in reader.value("select wake.metrics()")

    [run] = db.scan(lease="1 year")
    clock.advance("25 hours")
    db.scan()
    assert [state for state, _ in seen()] == ["waiting", "running", "waiting"]
    assert 'pgwake_problems{problem="blocked"} 1\n' in reader.value("select wake.metrics()")
    app.execute(reader.value("select hint from wake.problems where problem = 'blocked'"))
    db.finish(run, "stopped")
    assert drain(db) == ["root", "a", "b"]
