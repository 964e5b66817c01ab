"""A table to walk in batches, and the jobs that do so."""

from support.database import Job

ADD_ONE = "update orders set n = n + 1 where {batch}"


def make_orders(db, rows, options=""):
    db.execute(f"create table orders (id int primary key, n int not null default 0) {options}")
    db.execute("insert into orders select generate_series(1, %s::int)", rows)


def in_batches(db, command=ADD_ONE, name="fill", table="orders", **options):
    named = "".join(f", {option} => %s" for option in options)
    return Job(
        db, db.value(f"select wake.in_batches(%s, %s::regclass, %s{named})", name, table, command, *options.values())
    )


def counts(db, table="orders"):
    """How many rows have each value of n."""
    return dict(db.rows(f"select n, count(*) from {table} group by 1"))
