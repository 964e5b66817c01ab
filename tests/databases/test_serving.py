"""One runner on several databases."""

import asyncio
import json
import re
import signal

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

import pgwake as library
from pgwake.runner.databases import group
from support.database import PASSWORD, eventually
from support.receiver import receiving
from support.sql_jobs import in_a_loop, until

ODD = 'host=x a@b "é"\\\n\x1b[31m'


def test_a_sweep_runs_each_databases_jobs_there_and_tells_handlers_where(cluster):
    dbs = {name: cluster.add(name) for name in ("shop", ODD)}
    keys, both_have_begun = set(), asyncio.Barrier(2)

    @library.handler("where")
    async def where(run):
        keys.add(run.idempotency_key)
        await both_have_begun.wait()  # the two have the same run id
        return run.database

    jobs = {name: db.insert(kind="where", execute_at="2020-01-01Z") for name, db in dbs.items()}
    for db in dbs.values():
        db.insert(command="create table wake.here as select current_database()")
    shell = dbs[ODD].insert(kind="shell", command='printf %s "$PGWAKE_DATABASE"')

    assert library.run_once(cluster.dsn, databases=[*dbs, "shop"], allow="shell") == library.Summary(5, 0, 0)

    assert shell.runs[0].output == ODD
    for name, db in dbs.items():
        assert (jobs[name].runs[0].output, db.value("table wake.here")) == (name, name)
    assert len(keys) == 2
    assert all(re.fullmatch(r"[\w.%-]+", key, re.ASCII) for key in keys)


def test_a_runner_on_one_database_names_it_to_handlers_but_not_in_lines(cluster, caplog):
    db = cluster.add("shop")
    library.handler("where")(lambda run: f"{run.database} {run.idempotency_key}")
    job = db.insert(kind="where", execute_at="2020-01-01Z")

    with caplog.at_level("INFO"):
        library.run_once(db.dsn)

    assert re.fullmatch(r"shop pgwake-[0-9a-f]+-1-1577836800-1", job.runs[0].output)
    assert re.search(r"info run job=1 status=succeeded duration=\S+ run_id=1$", caplog.messages[-1])


def test_a_sweep_does_what_it_can_and_then_names_the_databases_that_failed(cluster, pgwake):
    well, outdated, staging = cluster.add(ODD), cluster.add("outdated"), cluster.add("staging")
    outdated.execute("delete from wake._yoyo_migration where migration_id !~ '0001'")
    staging.execute("update wake.settings set environment = 'staging'")
    jobs = [db.insert(name="job") for db in (well, outdated, staging)]

    result = pgwake("run", "--once", *(f"--database={name}" for name in (ODD, "outdated", "staging", "mis@sing")))

    assert [len(job.runs) for job in jobs] == [1, 0, 0]
    *log, last = result.stderr.splitlines()
    assert (result.returncode, len(log)) == (1, 5)
    assert f"info run database={json.dumps(ODD, ensure_ascii=False)} job=job status=succeeded" in result.stderr
    assert last.startswith("pgwake: could not sweep 3 of 4 databases: ")
    for reason in ('"mis@sing" does not exist', "database outdated: the schema is outdated", 'environment "staging"'):
        assert reason in last


@in_a_loop
async def test_an_idle_runner_holds_one_connection_to_each_database_and_hears_of_new_jobs(cluster, serving):
    dbs = [cluster.add(name) for name in "ab"]
    library.handler("noop")(lambda run: None)

    async with serving(databases=("a", "b"), poll=3600, sql=False) as served:
        await until(lambda: served.databases("started") == ["a", "b"])
        for db in dbs * 2:
            job = db.insert(kind="noop")
            await until(lambda job=job: job.status == "succeeded")

        await until(lambda: cluster.connections() == ["a", "b"])

    assert served.summary == library.Summary(4, 0, 0)


@in_a_loop
async def test_the_idle_logins_of_sql_jobs_keep_within_the_concurrency_together_if_room_is_short(cluster, serving):
    dbs = [cluster.add(name) for name in "abc"]
    for name, db in zip("abc", dbs, strict=True):
        db.insert(command="create table wake.backend as select pg_backend_pid()")
        cluster.admin.execute(f"alter database {name} connection limit 5")

    async with serving(databases=tuple("abc"), concurrency=1) as served:
        await until(lambda: len(served.logged("run")) == 3)

        first = dbs["abc".index(served.logged("run")[0]["database"])]
        assert first.rows("select from pg_stat_activity where pid = (table wake.backend)") == []


@in_a_loop
async def test_a_database_that_is_down_is_logged_once_stops_no_other_and_is_taken_up_again(cluster, serving):
    well, down = cluster.add("well"), cluster.add("down")
    cluster.admin.execute("alter database down allow_connections false")
    waiting = down.insert()

    async with serving(databases=("well", "down"), poll=0.02) as served:
        job = well.insert(command="select pg_sleep(0.2)")
        await until(lambda: job.status == "succeeded" and served.logged("database_failed"))
        assert (served.runner.health_problem(), waiting.runs) == (None, [])

        cluster.admin.execute("alter database down allow_connections true")
        await until(lambda: waiting.status == "succeeded")

    assert (served.databases("database_failed"), served.databases("started")) == (["down"], ["down", "well"])


@in_a_loop
async def test_a_hung_scan_holds_up_neither_other_databases_nor_its_own_heartbeats(cluster, serving):
    hung, well = cluster.add("hung"), cluster.add("well")
    library.handler("long")(lambda run: asyncio.sleep(3600))
    long = hung.insert(kind="long")

    async with serving(databases=("hung", "well"), concurrency=2, poll=0.05, lease=8) as served:
        await until(lambda: long.runs)
        with hung.superuser.conn.transaction():
            hung.superuser.execute("lock wake.runners")
            await until(lambda: hung.rows("select from pg_locks where not granted"))
            leased_until = hung.value("select expires_at from wake._leases")
            job = well.insert()

            await until(lambda: job.status == "succeeded")
            await until(lambda: hung.value("select expires_at from wake._leases") > leased_until)
            assert served.logged("scan_failed") == []  # so the scan is still waiting

    assert (served.summary, len(served.logged("draining"))) == (library.Summary(1, 0, 1), 1)


def test_a_runner_that_can_serve_none_of_its_databases_exits(cluster, pgwake):
    result = pgwake("run", "--database", "one", "--database", "two")

    assert result.returncode == 1
    assert "pgwake: could not serve 2 of 2 databases" in result.stderr
    assert PASSWORD not in result.stderr


def test_max_jobs_and_max_time_count_for_all_databases_together(cluster):
    dbs = [cluster.add(name) for name in "ab"]
    library.handler("nap")(lambda run: asyncio.sleep(run.args))
    for db in dbs * 2:
        db.insert(kind="nap", args="0")
    assert library.run_once(cluster.dsn, databases=["a", "b"], max_jobs=3) == library.Summary(3, 0, 0)

    for db in dbs:
        db.insert(kind="nap", args="3600")
    assert library.run_once(cluster.dsn, databases=["a", "b"], max_time=3) == library.Summary(1, 0, 2)


def test_health_needs_one_database_and_metrics_name_each(cluster, pgwake):
    shop, odd = cluster.add("shop"), cluster.add(ODD)
    shop.insert(name='a} 1\n"b"', schedule="@yearly")
    names = (f"--database={name}" for name in ("shop", ODD, "missing"))
    runner = pgwake.start("run", *names, "--listen", "127.0.0.1:0")
    eventually(lambda: runner.log.count(" started ") == 2 and "database_failed" in runner.log)
    address = re.search(r"127\.0\.0\.1:\d+", runner.log)[0]

    with httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=20) as client:
        eventually(
            lambda: client.get("/healthz").text == "ok\ndatabase missing: not served; the runner's log says why\n"
        )
        families = list(text_string_to_metric_families(client.get("/metrics").text))
        samples = {family.name: family.samples for family in families}
        assert len(samples) == len(families)
        assert {each.labels["database"]: each.value for each in samples["pgwake_database_up"]} == {
            "shop": 1, ODD: 1, "missing": 0
        }  # fmt: skip
        assert {each.labels["database"] for each in samples["pgwake_due_jobs"]} == {"shop", ODD}
        [success] = samples["pgwake_job_last_success_timestamp_seconds"]
        assert success.labels == {"database": "shop", "name": 'a} 1\n"b"'}

        odd.execute("drop function wake.metrics")
        assert all('pgwake_due_jobs{database="shop"' in client.get("/metrics").text for _ in range(2))

    runner.signal(signal.SIGTERM)
    assert (runner.wait(), runner.log.count("metrics_failed"), "\x1b" in runner.log) == (0, 1, False)


@in_a_loop
async def test_a_ping_says_that_every_database_is_well(cluster, serving, monkeypatch):
    monkeypatch.setattr(group, "PING_EVERY", 0.2)
    _, second = cluster.add("a"), cluster.add("b")
    with receiving() as receiver:
        library.run_once(cluster.dsn, databases=["a", "b"], ping=receiver.url)
        with pytest.raises(library.Error, match="could not sweep 1 of 2"):
            library.run_once(cluster.dsn, databases=["a", "missing"], ping=receiver.url)
        second.execute("update wake.settings set paused = true")
        library.run_once(cluster.dsn, databases=["a", "b"], ping=receiver.url)
        assert len(receiver.paths) == 1

        second.execute("update wake.settings set paused = false, environment = 'elsewhere'")
        async with serving(databases=("a", "b"), ping=receiver.url, poll=0.05) as served:
            await until(lambda: served.logged("started") and served.logged("database_failed"))
            await asyncio.sleep(0.3)
            assert len(receiver.paths) == 1

            second.execute("update wake.settings set environment = null")
            await until(lambda: len(receiver.paths) > 1)


@pytest.mark.parametrize(
    ("choice", "complaint"),
    [
        ({"databases": "a", "all_databases": True}, "Leave out either"),
        ({"databases": [""]}, "not the name of a database"),
        ({"databases": ["a\0b"]}, "not the name of a database"),
        ({"databases": ["é" * 32]}, "longer than 63 bytes"),
        ({"databases": ["postgresql://ann:hunter2@db/shop"]}, "^--database takes a name. Give the [a-z -]+.$"),
    ],
)
def test_a_bad_choice_of_databases_is_refused_before_any_connection(choice, complaint, tmp_path):
    with pytest.raises(library.Error, match=complaint):
        library.run_once(f"host={tmp_path}", **choice)


def test_a_password_that_spills_into_the_database_name_stays_hidden(tmp_path):
    with pytest.raises(library.Error, match="stray @") as raised:
        library.run_once(f"postgresql://ann:hunt/er2@db/shop?host={tmp_path}", databases="other")

    assert "hunt" not in str(raised.value)
