import pytest

import pgwake


@pytest.fixture(params=["wake.work", "a runner"])
def sweep(request, db):
    return (lambda: db.execute("call wake.work()")) if request.param == "wake.work" else lambda: pgwake.run_once(db.dsn)


@pytest.fixture
def done(db):
    """The numbers that jobs have written to the table `done`."""
    db.execute("create table done (n int); grant all on done to public")
    return lambda: db.column("select n from done order by n")


@pytest.fixture
def call(db):
    return lambda verb, job: db.value(f"select wake.{verb}(%s::bigint)", job.id)
