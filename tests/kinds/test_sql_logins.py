"""How SQL jobs come to act as their owners, on a server that asks every role but the superuser for a password."""

import asyncio
import secrets
from unittest.mock import AsyncMock

import pytest
from psycopg.conninfo import make_conninfo

from pgwake.database import connection
from pgwake.database.password import PasswordCommand
from pgwake.errors import ConnectionFailed, Error
from pgwake.kinds.sql import logins
from pgwake.kinds.sql.attempt import Attempt
from support import sites
from support.database import Database
from support.servers import open_folder, private_server
from support.sql_jobs import SqlJobs, in_a_loop, until
from support.tenant_proxy import PROJECT, TenantProxy

WHO = "concat_ws(' ', session_user, current_user)"


@pytest.fixture(scope="module")
def server():
    with private_server() as server:
        (server.data / "pg_hba.conf").write_text("local all postgres trust\nlocal all all scram-sha-256\n")
        server.stop()
        server.start()
        yield server
        server.stop("immediate")


@pytest.fixture(scope="module")
def db(server):
    with sites.site(server) as db:
        yield db


@pytest.fixture
def role(db):
    """Makes a role with a level of access. Its password is its name backwards."""

    def make(level, options="login"):
        name = f"{level}_{secrets.token_hex(4)}"
        db.execute(f"create role {name} {options} password '{name[::-1]}'")
        db.execute("select wake.grant_access(%s, %s)", name, level)
        return name

    return make


@pytest.fixture
def runner(role):
    return role("run", "login noinherit")


@pytest.fixture
def know_password(tmp_path, monkeypatch):
    """Adds a user to the runner's password file."""
    file = tmp_path / "pgpass"
    file.touch(0o600)
    monkeypatch.setenv("PGPASSFILE", str(file))
    monkeypatch.delenv("PGPASSWORD", raising=False)
    return lambda user: file.write_text(f"{file.read_text()}*:*:*:{user}:{user.partition('.')[0][::-1]}\n")


@pytest.fixture
def proxy(server):
    with open_folder() as folder:
        yield TenantProxy(folder, sites.socket_of(server))


def served_by(db, runner, proxy=None, **options):
    through = {"host": proxy.host, "user": f"{runner}.{PROJECT}"} if proxy else {"user": runner}
    return SqlJobs(db, make_conninfo(db.dsn, password=runner[::-1], **through), role=runner, **options)


@in_a_loop
async def test_a_trusted_owner_needs_no_login_and_no_password(db, role, runner):
    owner = role("write", "nologin")
    db.execute(f"grant {owner} to {runner}")

    async with served_by(db, runner) as jobs:
        assert "Give that role LOGIN" in (await jobs.run(owner=owner)).error
    async with served_by(db, runner, trusted=[owner]) as jobs:
        assert await jobs.show(WHO, owner=owner) == f"{runner} {owner}"
        assert await jobs.show(WHO, owner=owner, args={"transaction": False}) == f"{runner} {owner}"
        assert await jobs.show(WHO, owner=runner) == f"{runner} {runner}"


@in_a_loop
async def test_a_trusted_owners_job_that_changes_role_succeeds_and_leaves_the_next_its_owner(db, role, runner):
    owner, other = role("write", "nologin"), role("read", "nologin")
    db.execute(f"grant {owner}, {other} to {runner}")

    async with served_by(db, runner, trusted=[owner]) as jobs:
        for command in ("reset role", f"set role {other}"):
            assert (await jobs.run(command, owner=owner)).status == "succeeded"
            assert await jobs.show(WHO, owner=owner) == f"{runner} {owner}"


@in_a_loop
async def test_a_trusted_owner_has_the_settings_that_its_own_login_would_have(db, role, runner, know_password):
    owner = role("write")
    know_password(owner)
    db.execute(
        f"""grant {owner} to {runner};
            alter role {runner} set lock_timeout = '7s'; alter role {runner} set app.runner_only = 'secret';
            alter role {owner} set search_path = "Odd, name", public; alter role {owner} set work_mem = '7MB';
            alter role {owner} set app.token = 'it''s; a=b'; alter role {owner} set timezone = 'Asia/Tokyo';
            alter role {owner} in database {db.value("select current_database()")} set work_mem = '9MB'"""
    )
    settings = """select string_agg(coalesce(current_setting(name, true), ''), ' | ') from unnest(
                  '{lock_timeout, app.runner_only, search_path, work_mem, app.token, timezone}'::text[]) name"""

    async with served_by(db, runner) as logging_in, served_by(db, runner, trusted=[owner]) as trusting:
        seen = [await jobs.show(settings, owner=owner) for jobs in (logging_in, trusting)]

    assert seen == ["""0 |  | "Odd, name", public | 9MB | it's; a=b | Asia/Tokyo"""] * 2


@in_a_loop
async def test_a_trusted_owner_that_the_runner_may_not_become_is_told_with_the_grant_that_mends_it(db, role, runner):
    owner = role("write", "nologin")
    if db.conn.info.server_version >= 160000:
        db.execute(f"grant {owner} to {runner} with set false")

    async with served_by(db, runner, trusted=[owner, "misspelt"]) as jobs:
        with pytest.raises(Error, match="'misspelt' is not a role"):
            await jobs.logins.check("misspelt")
        with pytest.raises(Error, match="may not SET ROLE") as refusal:
            await jobs.logins.check(owner)
        assert (await jobs.run(owner=owner)).error == str(refusal.value)

        db.execute(str(refusal.value).partition("run: ")[2])
        assert (await jobs.run(owner=owner)).status == "succeeded"


@in_a_loop
async def test_the_password_command_is_asked_at_each_login_of_the_runners_role_and_of_no_other(
    db, role, runner, know_password, tmp_path
):
    owner = role("write")
    know_password(owner)
    command = PasswordCommand(f"cd '{tmp_path}' && echo >> asked && cat token")

    async with served_by(db, runner, password_command=command) as jobs:
        for token in ("first-token", "sécond token"):
            db.execute(f"alter role {runner} password '{token}'")
            (tmp_path / "token").write_text(f"{token}\n")
            assert await jobs.show("session_user", owner=runner, args={"session": "fresh"}) == runner
        assert await jobs.show("session_user", owner=owner) == owner

    assert (tmp_path / "asked").read_text() == "\n" * 2
    assert command.recent() == ["first-token", "sécond token"]


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("echo s3cret; echo s3cret >&2; exit 3", "ended with status 3"),
        ("true s3cret", "printed nothing"),
        ("echo s3cret; echo s3cret", "more than one line"),
        ("yes s3cret", "more than 64 kB"),
        ("echo s3cret; sleep 60", "did not end within"),
        ("echo s3cret", "password authentication failed"),
    ],
)
def test_a_bad_password_command_is_explained_without_what_it_printed(db, runner, capfd, command, complaint):
    dsn = make_conninfo(db.dsn, user=runner)

    with pytest.raises(ConnectionFailed, match=complaint) as failure:
        connection.connect(dsn, PasswordCommand(command, seconds=0.2 if "sleep" in command else 10))

    assert "s3cret" not in f"{failure.value}{capfd.readouterr()}"
    connection.connect(dsn, PasswordCommand(f"echo {runner[::-1]}")).close()


@in_a_loop
async def test_an_owner_at_its_connection_limit_is_reported_and_its_jobs_wait_without_a_place(
    db, role, runner, know_password
):
    owner = role("write", "login connection limit 1")
    know_password(owner)
    application = Database(make_conninfo(db.dsn, user=owner))

    async with served_by(db, runner, limit=2) as jobs:
        waiting_when_told = []
        jobs.logins.on_waiting = lambda: waiting_when_told.append(jobs.logins.waiting)
        held_up = [jobs.start(owner=owner) for _ in range(5)]
        await until(lambda: 5 in waiting_when_told)
        assert (await jobs.run(owner=runner)).status == "succeeded"
        held_up[-1].cancel()
        stopped = await held_up.pop()

        application.close()
        assert [outcome.recorded for outcome in await asyncio.gather(*held_up)] == ["succeeded"] * 4

    [(who, reason), the_end] = jobs.shortages
    assert (who, the_end, jobs.logins.waiting) == (owner, (owner, None), 0)
    assert "too many connections for role" in reason
    assert stopped.rolled_back and "waiting for a connection" in stopped.error


@in_a_loop
async def test_jobs_that_waited_for_a_connection_keep_within_the_runners_concurrency(db, role, runner, know_password):
    owner = role("write", "login connection limit 0")
    know_password(owner)
    blocked = "select count(*) from pg_locks where locktype = 'advisory' and not granted"

    async with served_by(db, runner, limit=2) as jobs:
        db.execute("select pg_advisory_lock(1)")
        held_up = [jobs.start("select pg_advisory_xact_lock(1)", owner=owner) for _ in range(5)]
        await until(lambda: jobs.logins.waiting == 5)
        db.execute(f"alter role {owner} connection limit -1")
        # Two run, one is next and claims a place, and two wait.
        await until(lambda: (db.value(blocked), jobs.logins.waiting) == (2, 2))
        db.execute("select pg_advisory_unlock(1)")

        assert [outcome.recorded for outcome in await asyncio.gather(*held_up)] == ["succeeded"] * 5


@pytest.mark.parametrize("busy_one_ends_in_time", [True, False])
@in_a_loop
async def test_a_job_waits_a_moment_for_its_owners_busy_login_before_it_closes_an_idle_one_of_another(
    db, role, runner, know_password, monkeypatch, busy_one_ends_in_time
):
    monkeypatch.setattr(logins, "REUSE_SECONDS", 60)
    monkeypatch.setattr(logins, "SPARE_FACTOR", 1)  # as on a server with no room
    if busy_one_ends_in_time:
        monkeypatch.setattr(logins, "LOGIN_SECONDS", 60)
    owner = role("write")
    know_password(owner)

    async with served_by(db, runner, limit=2) as jobs:
        idle_backend = await jobs.show("pg_backend_pid()", owner=runner)
        db.execute("select pg_advisory_lock(1)")
        busy = jobs.start("select pg_advisory_xact_lock(1)", owner=owner)
        await until(lambda: db.rows("select from pg_locks where locktype = 'advisory' and not granted"))
        waiting = jobs.start(owner=owner)
        await (asyncio.sleep(0) if busy_one_ends_in_time else waiting)
        db.execute("select pg_advisory_unlock(1)")

        assert [outcome.recorded for outcome in await asyncio.gather(busy, waiting)] == ["succeeded"] * 2
        assert (await jobs.show("pg_backend_pid()", owner=runner) == idle_backend) == busy_one_ends_in_time


@in_a_loop
async def test_every_login_through_supabases_pooler_carries_the_project(db, role, runner, proxy, know_password):
    owner, trusted = role("write"), role("write", "nologin")
    db.execute(f"grant {trusted} to {runner}")
    know_password(f"{owner}.{PROJECT}")

    async with proxy, served_by(db, runner, proxy, trusted=[trusted]) as jobs:
        seen = [await jobs.show(WHO, owner=each) for each in (runner, owner, trusted)]
        with pytest.raises(ConnectionFailed, match="Tenant or user not found"):
            await asyncio.to_thread(connection.connect, make_conninfo(db.dsn, host=proxy.host, user=owner))

    assert seen == [f"{runner} {runner}", f"{owner} {owner}", f"{runner} {trusted}"]
    assert proxy.users[:3] == [f"{each}.{PROJECT}" for each in (runner, owner, runner)]


@pytest.mark.parametrize("ending", ["", "select 1 / 0"])
@in_a_loop
async def test_a_session_is_cleaned_in_a_way_that_supabases_pooler_accepts(db, runner, proxy, ending):
    async with proxy, served_by(db, runner, proxy) as jobs:
        await jobs.run(f"prepare leak as select; {ending}", owner=runner)

        assert await jobs.show("select count(*) from pg_prepared_statements", owner=runner) == "0"
        assert len(proxy.users) == 1
        assert "DEALLOCATE must be sent alone" in (await jobs.run("deallocate all", owner=runner)).error


@pytest.mark.parametrize("conflicts", [False, True])
@in_a_loop
async def test_a_commit_that_fails_behind_a_pooler_leaves_nothing_on_the_backend(
    db, runner, proxy, monkeypatch, conflicts
):
    """The job waits just before its COMMIT, while a rival commits a row that the job should have counted."""
    monkeypatch.setattr(Attempt, "reset", AsyncMock())  # in a real pool, that message may reach another backend
    db.execute("""
        create table if not exists seats (n int); grant all on seats to public;
        create or replace function wait() returns trigger language plpgsql
          as 'begin perform pg_advisory_xact_lock(9); return null; end';
        create or replace trigger wait after insert on wake._results for each row execute function wait();
        select pg_advisory_lock(9)""")
    locks = "select classid, objid, objsubid, mode from pg_locks where locktype = 'advisory' and objid <> 9 order by 3"
    takes_locks = "select pg_advisory_lock(-5), pg_advisory_lock_shared(-1, 2)"
    takes_a_seat = "insert into seats select count(*) from seats"
    with db.conn.transaction():
        db.execute(takes_locks.replace("advisory", "advisory_xact"))
        the_jobs_locks = db.rows(locks)

    async with proxy, served_by(db, runner, proxy) as jobs:
        command = f"set transaction isolation level serializable; prepare p as select; {takes_locks}; {takes_a_seat}"
        job = jobs.start(command, owner=runner)
        await until(lambda: db.rows("select from pg_locks where objid = 9 and not granted"))
        assert db.rows(locks) == the_jobs_locks
        if conflicts:
            db.execute(f"begin isolation level serializable; {takes_a_seat}; commit")
        db.execute("select pg_advisory_unlock(9)")
        outcome = await job

        assert ("during commit attempt" in (outcome.error or ""), bool(outcome.recorded)) == (conflicts, not conflicts)
        assert db.rows(locks) == []
        assert await jobs.show("select count(*) from pg_prepared_statements", owner=runner) == "0"
        assert len(proxy.users) == 1


@pytest.mark.parametrize(
    "refusal",
    [
        "MaxClientsInSessionMode: max clients reached - in Session mode max clients are limited to pool_size",
        "Max client connections reached",
        "client connections exceeded",
        "no more connections allowed (max_client_conn)",
    ],
)
@in_a_loop
async def test_a_job_waits_for_a_full_pooler_but_not_for_a_login_that_is_wrong(db, runner, proxy, refusal):
    async with proxy, served_by(db, runner, proxy) as jobs:
        proxy.refusal = "Wrong password"
        assert "cannot log in" in (await jobs.run(owner=runner)).error

        proxy.refusal = refusal
        job = jobs.start(owner=runner)
        await until(lambda: len(proxy.users) > 3 or job.done())
        proxy.refusal = None
        assert (await job).recorded


@in_a_loop
async def test_the_server_stops_a_job_that_no_cancel_request_reaches(db, runner, proxy):
    async with proxy, served_by(db, runner, proxy) as jobs:
        outcome = await jobs.start("select pg_sleep(30)", owner=runner, timeout="1 ms")

    assert outcome.error.startswith("stopped by the runner") and outcome.rolled_back


@pytest.mark.parametrize(
    "refusal",
    [
        "FATAL: tut mir leid, schon zu viele Verbindungen",
        "FATAL: server login has been failing, try again later (server_login_retry)",
        "failed to resolve host 'db.internal': Temporary failure in name resolution",
    ],
)
@in_a_loop
async def test_an_unknown_refusal_is_waited_out_but_not_for_ever(db, monkeypatch, refusal):
    def refuse(times):
        refusals = iter(range(times))

        async def connect(owner):
            if next(refusals, None) is None:
                return await logins.Logins.connect(jobs.logins, owner)
            raise ConnectionFailed(refusal)

        jobs.logins.connect = connect

    async with SqlJobs(db) as jobs:
        refuse(3)
        assert (await jobs.run(args={"session": "fresh"})).status == "succeeded"

        monkeypatch.setattr(logins, "UNEXPLAINED_SECONDS", 0.1)
        refuse(10**9)
        assert refusal in (await jobs.run()).error
