"""`pgwake.result` and `pgwake.result_async`"""

from typing import Any

from pgwake import exact_json
from pgwake.client.drivers import fetch_column, fetch_column_async
from pgwake.client.statement import Statement

# It travels as text, so that no driver's own reading of JSON can round a number.
_RESULT = "select cast(coalesce(wake.result(cast({} as text)), 'null') as text)"


def result(conn: object, job: int | str) -> Any:
    """The result of a job's latest occurrence, or None if that has not succeeded. `conn` is as for `enqueue`."""
    return exact_json.loads(fetch_column(conn, Statement(_RESULT, str(job)), "result")[0])


async def result_async(conn: object, job: int | str) -> Any:
    """`result`, for the connections that `enqueue_async` takes."""
    return exact_json.loads((await fetch_column_async(conn, Statement(_RESULT, str(job)), "result"))[0])
