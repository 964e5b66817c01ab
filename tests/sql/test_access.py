import pytest
from psycopg.errors import InsufficientPrivilege, InvalidParameterValue

from support.database import Job


def refused(connection, statement):
    try:
        connection.execute(statement)
    except InsufficientPrivilege:
        return True
    return False


def test_a_reader_sees_everything_and_changes_nothing(db, member):
    db.insert(name="a")
    [run] = db.scan()
    reader = member("read")

    for relation in ("jobs", "runs", "events", "due", "runners", "settings"):
        assert reader.rows(f"select * from wake.{relation}") == db.rows(f"select * from wake.{relation}")
    assert len(reader.column("select wake.next_slots('0 9 L * 5#2', timezone => 'Asia/Tokyo')")) == 5
    for statement in [
        "insert into wake.jobs (command) values ('select 1')",
        "update wake.jobs set enabled = false",
        "delete from wake.jobs",
        "delete from wake.history",
        "update wake.settings set paused = true",
        "select nextval('wake.history_id_seq')",
        *(f"select wake.{call}" for call in ("requeue('a')", "cancel('a')", "scan('r')", "adopt()", "recover()")),
        f"select wake.finish({run.run_id})",
        f"select wake.grant_access('{reader.role}', 'run')",
    ]:
        assert refused(reader, statement), statement


def test_a_writer_manages_its_own_jobs_and_is_named_in_their_events(db, member):
    writer = member("write")
    job = Job(db, writer.value("select wake.schedule('mine', '@daily', 'select 1')"))
    assert job.owner == writer.role

    for function in ("pause", "resume", "requeue", "cancel", "unschedule"):
        writer.execute(f"select wake.{function}('mine')")
    assert job.events == ["paused", "resumed", "requeued", "changed", "deleted"]
    assert set(db.column("select actor from wake.events")) == {writer.role}


@pytest.mark.parametrize("pretence", ["select", "set wake.engine = 'a runner'", "set wake.engine = '0'"])
def test_a_writer_can_neither_touch_anothers_job_nor_give_one_away(db, member, pretence):
    writer, other = member("write"), member("write")
    theirs = other.insert(name="theirs")
    mine = writer.insert(name="mine")
    writer.execute(pretence)

    for statement in [
        f"insert into wake.jobs (command, owner) values ('select 1', '{other.role}')",
        f"select wake.enqueue('select 1', owner => '{other.role}')",
        f"update wake.jobs set owner = '{other.role}' where name = 'mine'",
        "update wake.jobs set owner = current_user where name = 'theirs'",
        "update wake.jobs set command = 'select 2' where name = 'theirs'",
        "select wake.requeue('theirs', command => 'select 2')",
        "select wake.schedule('theirs', '@daily', 'select 2')",
        "select wake.pause('theirs')",
        "select wake.cancel('theirs')",
        "delete from wake.jobs",
        "truncate wake.jobs",
        "update wake.settings set paused = true",
        "update wake._leases set owner = current_user",
    ]:
        assert refused(writer, statement), statement
    with pytest.raises(InvalidParameterValue):
        mine.update(schedule="often")
    assert (theirs.command, theirs.owner, theirs.events) == ("select 1", other.role, [])


def test_a_writer_gains_nothing_from_the_protocol(db, member):
    writer = member("write")
    theirs = db.insert()
    [run] = db.scan()

    for call in ("scan('r')", "adopt()", "recover()", f"heartbeat('{{{run.run_id}}}', '0')", "finish_many('{1}')"):
        assert refused(writer, f"select wake.{call}"), call
    assert refused(writer, "select wake.hand_back('{1}', 'a deploy')")
    assert writer.finish(run) is False
    assert writer.finish(run, "no") is False

    mine = writer.insert(_run_id=run.run_id)
    mine.update(_run_id=run.run_id, _phase="stopping")
    writer.execute(f"set wake.run_id = {run.run_id}; delete from wake.jobs where id = {mine.id}")
    assert (theirs.runs[0].status, db.heartbeat(run)) == ("running", [])


def test_a_member_of_the_owner_may_write_its_jobs(db, member, role):
    writer, team = member("write"), role("team", "nologin")
    db.execute(f"grant {team} to {writer.role}")

    job = writer.insert(owner=team)
    job.update(command="select 2")
    assert (job.owner, job.command) == (team, "select 2")


def needs_set_option(db):
    if db.conn.info.server_version < 160000:
        pytest.skip("before PostgreSQL 16, every member of a role may SET ROLE to it")


def test_the_hint_of_a_refused_owner_is_the_grant_that_allows_it(db, member, role):
    writer, team = member("write"), role("team", "nologin")

    with pytest.raises(InsufficientPrivilege) as refusal:
        writer.insert(owner=team)

    who, grant = refusal.value.diag.message_hint.split(" must run: ")
    assert f"a role with ADMIN OPTION on {team}" in who
    db.execute(grant)
    assert writer.insert(owner=team).owner == team


@pytest.mark.parametrize("inherit", ["false", "true"])
def test_a_member_that_may_not_set_role_to_the_owner_has_no_hold_on_its_jobs(db, member, inherit):
    needs_set_option(db)
    writer, team = member("write"), member("write")
    team.insert(name="theirs")
    [run] = db.scan()
    writes = [
        f"select wake.enqueue('select 1', owner => '{team.role}')",
        "update wake.jobs set command = 'select 2' where name = 'theirs'",
    ]

    db.execute(f"grant {team.role} to {writer.role} with set false, inherit {inherit}")
    assert [refused(writer, write) for write in writes] == [True, True]
    assert writer.finish(run) is False

    db.execute(f"grant {team.role} to {writer.role} with set true")
    assert [refused(writer, write) for write in writes] == [False, False]
    assert writer.finish(run) is True


def test_creating_a_role_is_not_enough_to_write_jobs_that_run_as_it(db, member):
    needs_set_option(db)
    creator = member("write")
    made = f"{creator.role}_made"
    db.execute(f"alter role {creator.role} createrole")
    enqueue = f"select wake.enqueue('select 1', owner => '{made}')"

    with creator.conn.transaction(force_rollback=True):  # so that the role does not outlive the test
        creator.execute(f"create role {made}")
        with pytest.raises(InsufficientPrivilege), creator.conn.transaction():
            creator.execute(enqueue)
        creator.execute(f"grant {made} to {creator.role} with set true")
        creator.execute(enqueue)


def test_a_shell_jobs_owner_must_be_able_to_set_role_to_the_runners_role(db, member):
    needs_set_option(db)
    writer, runner = member("write"), member("run")
    job = writer.insert(kind="shell", max_retries=0)

    db.execute(f"grant {runner.role} to {writer.role} with set false")
    assert runner.scan() == []

    db.execute(job.last_error.split(" must run: ")[1])
    job.update(status="pending")
    assert len(runner.scan()) == 1


@pytest.mark.parametrize("mark", ["x", "0", "1"])
def test_a_role_that_may_write_every_table_cannot_pass_for_the_engine(db, member, mark):
    writer, other = member("write"), member("write")
    db.execute(f"grant pg_write_all_data to {writer.role}")
    theirs, mine = other.insert(name="theirs"), writer.insert(name="mine")
    writer.execute(f"set wake.engine = '{mark}'")

    for statement in [
        f"insert into wake.jobs (command, owner) values ('select 1', '{other.role}')",
        f"update wake.jobs set owner = '{other.role}' where name = 'mine'",
        "update wake.jobs set command = 'select 2' where name = 'theirs'",
        "delete from wake.jobs where name = 'theirs'",
        "update wake._access set level = 'run'",
        "insert into wake._access values ('pg_monitor'::regrole, 'pg_monitor', 'run', 0)",
    ]:
        assert refused(writer, statement), statement
    mine.update(command="select 2")
    assert (mine.events, theirs.command) == (["changed"], "select 1")


def test_the_installer_may_pause_any_job_but_not_choose_what_it_runs(db, installer):
    job = db.insert(name="a")
    as_installer = db.connect(installer)

    as_installer.execute("select wake.pause('a')")
    assert job.enabled is False
    assert refused(as_installer, "update wake.jobs set command = 'select 2'")


def test_a_run_role_serves_everyones_jobs(db, member):
    job = member("write").insert()
    runner = member("run")

    [run] = runner.scan()
    assert (runner.heartbeat(run), runner.finish(run), job.status) == ([], True, "succeeded")


@pytest.mark.parametrize("kind", ["shell", "http"])
def test_shell_and_http_jobs_need_an_owner_who_is_a_member_of_the_runners_role(db, member, kind):
    writer, runner = member("write"), member("run")
    job = writer.insert(kind=kind, retry_delay="0", max_retries=0)

    assert runner.scan() == []
    assert f"grant {runner.role} to {writer.role}" in job.last_error

    db.execute(f"grant {runner.role} to {writer.role}")
    job.update(status="pending")
    assert len(runner.scan()) == 1


def test_access_can_be_revoked_and_is_never_given_to_public(db, member):
    writer = member("write")
    db.execute("select wake.revoke_access(%s)", writer.role)

    assert refused(writer, "select * from wake.jobs")
    for role, level in (("public", "read"), (writer.role, "admin")):
        with pytest.raises(InvalidParameterValue):
            db.execute("select wake.grant_access(%s, %s)", role, level)
