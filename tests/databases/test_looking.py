"""`pgwake status` and `pgwake check` on several databases."""

import json

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pgwake import cli
from pgwake.cli import _databases
from pgwake.database.survey import Survey
from pgwake.errors import ConnectionFailed
from support.proxy import Proxy
from support.servers import open_folder

ODD = "two\nlines\x1b[31m"


@pytest.fixture
def command(cluster, monkeypatch, capsys):
    """Runs `pgwake` in this process. Returns its exit status, output and complaint."""
    monkeypatch.setenv("PGWAKE_DSN", make_conninfo(cluster.dsn, dbname="postgres"))

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["pgwake", *arguments])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        out, err = capsys.readouterr()
        return (1, out, err + stop.value.code) if isinstance(stop.value.code, str) else (stop.value.code, out, err)

    return run


def test_status_names_each_jobs_database_and_limits_each_by_itself(cluster, command):
    shop, odd = cluster.add("shop"), cluster.add(ODD)
    for db, name in ((shop, "first"), (shop, "second"), (odd, "third")):
        db.insert(name=name, schedule="@daily")

    status, table, remarks = command("status", "--all-databases", "--limit", "1")
    assert [line.split()[:3] for line in table.splitlines()] == [
        ["DATABASE", "JOB", "ID"],
        ["shop", "1", "first"],
        [r"two\nlines\x1b[31m", "1", "third"],
    ]
    assert (status, remarks) == (0, "database shop: There are more than these 1 jobs. Raise --limit to see them.\n")

    status, text, remarks = command("status", "--json", "--database", ODD, "--database", "missing")
    assert [(job["database"], job["name"]) for job in json.loads(text)] == [(ODD, "third")]
    assert (status, remarks.startswith("pgwake: database missing: cannot connect")) == (1, True)


def test_check_exits_with_the_worst_status_of_its_databases(cluster, command, monkeypatch):
    assert "found no database" in command("check", "--all-databases")[2]
    shop, odd = cluster.add("shop"), cluster.add(ODD)
    assert command("check", "--all-databases") == (0, "All is well in 2 databases.\n", "")

    odd.execute("update wake.settings set paused = true")
    status, text, _ = command("check", "--all-databases")
    assert (status, text.startswith(r"database two\nlines\x1b[31m: paused: ")) == (1, True)
    assert [row["database"] for row in json.loads(command("check", "--all-databases", "--json")[1])] == [ODD]

    status, text, complaint = command("check", "--database", "shop", "--database", "postgres")
    assert (status, text, "database postgres: pgwake is not installed" in complaint) == (1, "", True)

    monkeypatch.setattr(_databases, "PATIENCE", 1.5)
    with shop.conn.transaction():
        shop.execute("lock wake.jobs")
        status, text, complaint = command("check", "--all-databases")
    assert (status, "paused" in text) == (2, True)
    assert complaint == "pgwake: database shop: PostgreSQL did not answer for 1.5 seconds\n"


def test_a_connection_that_goes_dead_is_given_up(cluster):
    address = conninfo_to_dict(cluster.dsn)
    with open_folder() as folder:
        proxy = Proxy(folder, f"{address['host']}/.s.PGSQL.{address['port']}")
        proxy.lose_reply_with = b"the reply"
        survey = Survey(dsn=make_conninfo(cluster.dsn, host=proxy.host, port=5432), patience=0.5)
        try:
            read = survey.read(["postgres"], lambda conn: conn.execute("select 'the reply'"))
        finally:
            proxy.close()

    assert isinstance(read["postgres"], ConnectionFailed)
