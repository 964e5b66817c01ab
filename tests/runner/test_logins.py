"""`--trust-owner`, `--password-command` and connection limits, on a server that asks for passwords."""

import contextlib
import re
import secrets
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from psycopg.conninfo import make_conninfo

import pgwake as library
from pgwake.runner.duties import login_trials, periodic
from support import sites
from support.database import PASSWORD, eventually
from support.processes import Pgwake
from support.servers import private_server


@pytest.fixture(scope="module")
def server():
    with private_server() as server:
        (server.data / "pg_hba.conf").write_text("local all postgres trust\nlocal all all scram-sha-256\n")
        server.stop()
        server.start()
        yield server
        server.stop("immediate")


@pytest.fixture
def db(server):
    with sites.site(server) as db:
        yield db


@pytest.fixture
def role(db):
    def make(level, options):
        name = f"{level}_{secrets.token_hex(4)}"
        db.execute(f"create role {name} {options} password '{PASSWORD}'")
        db.execute("select wake.grant_access(%s, %s)", name, level)
        return name

    return make


@pytest.fixture
def runner_role(role):
    return role("run", "login noinherit")


@pytest.fixture
def pgwake(db, runner_role, tmp_path):
    """The command, as the runner's role. It knows no password, but the file `token` holds the right one."""
    (tmp_path / "token").write_text(f"{PASSWORD}\n")
    with contextlib.closing(Pgwake(make_conninfo(db.dsn, user=runner_role), cwd=tmp_path)) as command:
        yield command


def cannot_run(db):
    return db.column("select job_id from wake.problems where problem = 'cannot_run' order by 1")


def refusal(pgwake, *flags):
    result = pgwake("run", "--once", *flags)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    return line


def test_a_trusted_owner_that_cannot_be_served_is_refused_at_start_up_with_the_fix(db, role, runner_role, pgwake):
    owner = role("write", "nologin")
    job = db.insert(owner=owner, command=f"select 1 / (current_user = '{owner}')::int")
    flags = ["--password-command", "cat token", "--trust-owner", owner]
    if db.conn.info.server_version >= 160000:  # membership alone is not enough there
        db.execute(f"grant {owner} to {runner_role} with set false")

    assert "'nobody' is not a role" in refusal(pgwake, *flags[:2], "--no-sql", "--allow=shell", "--trust-owner=nobody")
    fix = refusal(pgwake, *flags).partition("run: ")[2]
    assert job.runs == []

    db.execute(fix)
    pgwake.sweep(*flags)
    assert job.status == "succeeded"


def test_a_trusted_owners_shell_job_needs_no_membership(db, role, pgwake):
    trusted, other = role("write", "nologin"), role("write", "nologin")
    jobs = [db.insert(kind="shell", command="true", owner=owner, max_retries=0) for owner in (trusted, other)]

    pgwake.sweep("--password-command", "cat token", "--no-sql", "--allow", "shell", "--trust-owner", trusted)

    assert [job.status for job in jobs] == ["succeeded", "failed"]


def test_every_login_of_the_runner_takes_the_password_of_the_moment(db, runner_role, pgwake, tmp_path):
    runner = pgwake.start("run", "--password-command", "cat token", "--listen", "127.0.0.1:0", "--poll", "1h")
    eventually(lambda: db.rows("select from wake.runners"))
    address = re.search(r"127\.0\.0\.1:\d+", runner.log)[0]

    (tmp_path / "token").write_text("second-token\n")
    db.execute(f"alter role {runner_role} password 'second-token'")
    db.execute("select pg_terminate_backend(pid, 5000) from pg_stat_activity where usename = %s", runner_role)
    succeeds, tells = (
        db.insert(owner=runner_role, command=text) for text in ("select 1", "select 'second-token'::int")
    )

    eventually(lambda: succeeds.status == "succeeded" and tells.ended_runs)
    assert httpx.get(f"http://{address}/metrics", trust_env=False).status_code == 200
    runner.wait_for("status=failed")
    assert "second-token" not in runner.log


def test_a_password_command_that_fails_gets_one_line(pgwake):
    assert "the password command ended with status 1" in refusal(pgwake, "--password-command", "cat no-token")
    assert "password authentication failed" in refusal(pgwake, "--password-command", "echo wrong")
    pgwake.sweep("--password-command", "cat token")


def test_run_once_takes_both_as_keywords(db, role, runner_role):
    owner = role("write", "nologin")
    db.execute(f"grant {owner} to {runner_role}")
    dsn, command = make_conninfo(db.dsn, user=runner_role), f"echo {PASSWORD}"

    db.insert(owner=owner, max_retries=0)
    assert library.run_once(dsn, password_command=command) == library.Summary(0, 1, 0)
    db.insert(owner=owner)
    assert library.run_once(dsn, password_command=command, trust_owner=owner) == library.Summary(1, 0, 0)


def test_an_owner_at_its_connection_limit_is_logged_and_stops_no_other(db, role, runner_role, pgwake):
    limited = role("write", "login connection limit 1")
    its_application = db.connect(limited)
    held_up = [db.insert(owner=limited, max_retries=0) for _ in range(25)]
    other = db.insert(owner=runner_role)
    runner = pgwake.start("run", "--poll", "1h", env={"PGPASSWORD": PASSWORD})

    eventually(lambda: other.status == "succeeded")
    assert [job.ended_runs for job in held_up] == [[]] * 25
    runner.wait_for(f"waiting_for_connection owner={limited}")
    assert "too many connections" in runner.log
    assert ("login_failed" in runner.log, cannot_run(db)) == (False, [])

    its_application.close()
    eventually(lambda: all(job.status == "succeeded" for job in held_up))
    runner.wait_for(f"no_longer_waiting owner={limited}")


def test_with_three_roles_check_fails_until_its_fixes_are_followed(db, role, runner_role, pgwake, tmp_path):
    """One role installed pgwake, another owns the jobs, and a third runs them. No job is due for a long time."""
    app = role("write", "login")
    for kind, command in (("sql", "select 1"), ("shell", "true"), ("http", "env:HOOK")):
        db.connect(app).insert(name=kind, kind=kind, command=command, schedule="@yearly")
    (tmp_path / "pgpass").touch(0o600)
    (tmp_path / "pgpass").write_text(f"*:*:*:{runner_role}:{PASSWORD}\n")
    pgwake.env["PGPASSFILE"] = str(tmp_path / "pgpass")

    log = pgwake.sweep("--allow", "shell,http")
    check = pgwake("check")
    assert (check.returncode, check.stdout.count("cannot_run: "), log.count("login_failed")) == (1, 3, 1)
    assert "no password supplied" in check.stdout and "PGPASSFILE" in check.stdout

    db.execute(re.search(f"grant {runner_role} to {app};", check.stdout)[0])
    (tmp_path / "pgpass").write_text(f"*:*:*:*:{PASSWORD}\n")
    pgwake.sweep("--allow", "shell,http")
    assert pgwake("check").stdout == "All is well.\n"


def test_a_new_owners_login_is_tried_and_a_job_that_logs_in_clears_the_failure(db, role, pgwake):
    runner = pgwake.start("run", "--poll", "1h", env={"PGPASSWORD": PASSWORD})
    eventually(lambda: db.rows("select from wake.runners"))
    good, bad = role("write", "login"), role("write", "login")
    db.execute(f"alter role {bad} password 'another'")
    _, job = (db.insert(owner=owner, schedule="@yearly", max_retries=0) for owner in (good, bad))

    assert eventually(lambda: cannot_run(db)) == [job.id]
    db.execute("select wake.requeue(%s)", job.id)
    eventually(lambda: job.ended_runs)
    assert runner.log.count("login_failed") == 1
    assert "password authentication failed" in db.value("select error from wake._failed_logins")

    db.execute(f"alter role {bad} password '{PASSWORD}'")
    db.execute("select wake.requeue(%s)", job.id)
    eventually(lambda: not cannot_run(db))
    runner.wait_for(f"login_mended owner={bad}")


def test_logins_are_tried_again_in_each_round(db, role, runner_role, monkeypatch):
    monkeypatch.setattr(login_trials, "ROUND_EVERY", 0.05)
    monkeypatch.setattr(periodic, "PACE", 0.05)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    owner = role("write", "login")
    job = db.insert(owner=owner, schedule="@yearly")
    db.insert(owner=runner_role, command="select pg_advisory_xact_lock(1)")  # keeps the sweep going
    db.execute("select pg_advisory_lock(1)")

    with ThreadPoolExecutor() as thread:
        thread.submit(library.run_once, make_conninfo(db.dsn, user=runner_role), max_time="60s")
        for password, expected in (("another", [job.id]), (PASSWORD, []), ("another", [job.id])):
            db.execute(f"alter role {owner} password '{password}'")
            eventually(lambda expected=expected: cannot_run(db) == expected)
        db.execute("select pg_advisory_unlock(1)")
    assert job.runs == []
