"""`--all-databases` leaves a copy of a database alone until somebody claims it."""

import pytest
from psycopg.conninfo import make_conninfo

import pgwake as library
from support.database import Database


def copy(cluster, original, name):
    """Returns the original and the copy. PostgreSQL copies only a database that nobody is connected to."""
    cluster.made[original].close()
    cluster.made[original].superuser.close()
    copied = cluster.add(name, template=original)
    reopened = Database(make_conninfo(cluster.dsn, dbname=original))
    reopened.superuser = cluster.made[original].superuser
    cluster.made[original] = reopened
    return reopened, copied


def runs(*databases):
    return [db.value("select count(*) from wake.runs") for db in databases]


def test_a_copy_is_skipped_through_edits_and_migrations_until_it_is_claimed(cluster, pgwake):
    cluster.add("shop").insert()
    shop, staging = copy(cluster, "shop", "staging")
    staging.insert()
    library.migrate(staging.dsn)

    log = pgwake.sweep("--all-databases")
    assert (runs(shop, staging), "is a copy of database 'shop'" in log) == ([1, 0], True)

    assert "select wake.claim_copy();" in log
    staging.execute("select wake.claim_copy();")
    pgwake.sweep("--all-databases")
    assert runs(shop, staging) == [1, 2]


@pytest.mark.parametrize("choice", ["by name", "by environment"])
def test_a_copy_that_was_chosen_in_another_way_is_served(cluster, choice):
    cluster.add("shop").insert()
    shop, staging = copy(cluster, "shop", "staging")
    if choice == "by name":
        library.run_once(cluster.dsn, databases="staging")
    else:
        shop.execute("update wake.settings set environment = 'production'")
        staging.execute("update wake.settings set environment = 'staging'")
        library.run_once(cluster.dsn, all_databases=True, environment="staging")

    assert runs(shop, staging) == [0, 1]


def test_a_renamed_original_is_still_the_original(cluster):
    cluster.add("shop").insert()
    shop, staging = copy(cluster, "shop", "staging")
    shop.close()
    cluster.admin.execute("select pg_terminate_backend(pid, 5000) from pg_stat_activity where datname = 'shop'")
    cluster.admin.execute("alter database shop rename to store")
    store = cluster.made["store"] = Database(make_conninfo(cluster.dsn, dbname="store"))
    store.superuser = shop.superuser

    assert [db.value("select wake.copy_of()") for db in (store, staging)] == [None, "store"]


def test_copies_of_a_template_or_of_a_database_with_no_jobs_are_originals(cluster):
    cluster.add("empty")
    _, first = copy(cluster, "empty", "first")
    first.insert()
    _, second = copy(cluster, "first", "second")
    cluster.admin.execute("alter database first is_template true")

    library.run_once(cluster.dsn, all_databases=True)
    assert runs(second) == [1]
