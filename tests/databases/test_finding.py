"""`--all-databases`: which databases it takes, and that it calls nothing in the others."""

import asyncio

import pytest

import pgwake as library
from pgwake.database.listing import Skipped, skipped_if_closed
from pgwake.errors import ConnectionFailed
from support.sql_jobs import in_a_loop, until

# The first things that a runner, status and check read. A sequence counts the calls, since no rollback undoes that.
A_TENANTS_OWN_SCHEMA = """
create schema wake authorization tenant;
grant usage on schema wake to public;
create sequence public.calls;
grant all on public.calls to public;
create view wake._yoyo_migration as select nextval('public.calls')::text as migration_id;
grant select on wake._yoyo_migration to public;
create function wake.next_check_in() returns interval return nextval('public.calls') * interval '1 hour'"""


def was_called(db):
    return db.superuser.value("select is_called from public.calls")


def test_it_takes_the_schemas_of_its_own_role_of_superusers_and_of_trusted_owners(cluster):
    dbs = [cluster.add(name) for name in ("own", "superusers", "tenants")]
    for db, owner in zip(dbs[1:], ("postgres", "tenant"), strict=True):
        db.superuser.execute(f"alter schema wake owner to {owner}; grant usage on schema wake to runner")
    jobs = [db.insert() for db in dbs]

    library.run_once(cluster.dsn, all_databases=True)
    assert [len(job.runs) for job in jobs] == [1, 1, 0]

    library.run_once(cluster.dsn, all_databases=True, trust_owner="tenant")  # which the runner may not SET ROLE to
    assert len(jobs[2].runs) == 1


def test_nothing_is_called_in_a_schema_that_is_not_trusted_whatever_the_search_path(cluster, pgwake):
    cluster.add("own")
    db = cluster.add("tenants", "template0")
    db.superuser.execute(A_TENANTS_OWN_SCHEMA)
    for left, right in (("oid", "oid"), ("name", "name"), ("name", "text")):
        db.superuser.execute(
            f"""create function public.same({left}, {right}) returns boolean return nextval('public.calls') > 0;
                create operator public.= (leftarg = {left}, rightarg = {right}, function = public.same)"""
        )
    db.superuser.execute("alter database tenants set search_path = public, pg_catalog")

    for command in (["run", "--once"], ["status"], ["check"]):
        result = pgwake(*command, "--all-databases")
        assert (result.returncode, result.stderr.count("its schema wake belongs to 'tenant'")) == (0, 1)
    assert not was_called(db)

    with pytest.raises(library.Error, match="outdated"):
        library.run_once(cluster.dsn, databases="tenants")
    assert was_called(db)


@in_a_loop
async def test_a_schema_that_is_replaced_under_a_connected_runner_is_not_called(cluster, serving):
    db = cluster.add("shop")
    async with serving(all_databases=True, poll=3600) as served:
        await until(lambda: served.logged("started"))
        calling = served.runner._members["shop"]._store._scans._turn
        await until(lambda: cluster.connections().count("shop") == 1 and not calling.locked())

        db.superuser.execute(f"drop schema wake cascade; {A_TENANTS_OWN_SCHEMA}; notify wake")

        await until(lambda: "shop" in served.databases("database_skipped"))
        assert (served.runner.problems_by_database(), was_called(db)) == ({}, False)


@in_a_loop
async def test_it_finds_new_databases_lets_dropped_ones_go_and_logs_the_rest_once(cluster, serving):
    cluster.add("private").superuser.execute("revoke connect on database private from public")
    cluster.add("staging").execute("update wake.settings set environment = 'staging'")
    cluster.admin.execute("create database closed")  # by pg_hba.conf
    try:
        async with serving(all_databases=True, environment="production") as served:
            await until(lambda: served.logged("no_databases"))
            assert served.runner.health_problem() == "no database is being scanned"

            job = cluster.add("new").insert()
            await until(lambda: job.status == "succeeded")
            assert served.runner.problems_by_database() == {"new": None}

            # DROP DATABASE waits for logins that are under way, so the runner's loop must stay free to finish them.
            await asyncio.to_thread(cluster.admin.execute, "drop database new with (force)")
            await until(lambda: not served.runner.problems_by_database())
    finally:
        cluster.admin.execute("drop database closed")

    skipped = [name for name in served.databases("database_skipped") if name != "new"]
    assert skipped == ["closed", "postgres", "private", "staging"]
    assert (served.databases("database_gone"), served.summary.succeeded) == (["new"], 1)


@in_a_loop
async def test_a_database_that_is_closed_hands_its_jobs_back_and_frees_its_places(cluster, serving):
    library.handler("long")(lambda run: asyncio.sleep(3600))
    closed, other = cluster.add("moved"), cluster.add("other")
    long = closed.insert(kind="long")
    async with serving(all_databases=True, concurrency=1) as served:
        await until(lambda: long.runs)
        job = other.insert()

        cluster.admin.execute("alter database moved allow_connections false")

        await until(lambda: job.status == "succeeded" and long.ended_runs)
        assert "stopped serving this database" in long.runs[0].error
        assert list(served.runner.problems_by_database()) == ["other"]


def test_a_wrong_password_is_a_failure_although_the_try_without_tls_names_pg_hba():
    without_tls = 'connection to server failed: FATAL: no pg_hba.conf entry for host "app", no encryption'
    with_tls = 'connection to server failed: FATAL: password authentication failed for user "runner"'

    assert isinstance(skipped_if_closed(ConnectionFailed(without_tls)), Skipped)
    assert not isinstance(skipped_if_closed(ConnectionFailed(f"{with_tls} {without_tls}")), Skipped)


def test_a_name_that_is_not_utf8_stops_no_other_database(cluster):
    job = cluster.add("shop").insert()
    latin1 = cluster.add("latin1", "template0 encoding LATIN1 locale 'C'").superuser
    latin1.execute("set client_encoding = utf8")
    latin1.execute("create database café template template0")
    try:
        library.run_once(cluster.dsn, all_databases=True)
    finally:
        latin1.execute("drop database café")

    assert job.status == "succeeded"


def test_a_sweep_that_finds_no_database_fails(cluster):
    with pytest.raises(library.Error, match="found no database"):
        library.run_once(cluster.dsn, all_databases=True)
