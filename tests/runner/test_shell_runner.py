"""The runner in docs/protocol.md, executed as printed."""

import os
import re
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from support.database import eventually
from support.processes import Process
from support.servers import binaries

VARIABLES = {"host": "PGHOST", "port": "PGPORT", "user": "PGUSER", "password": "PGPASSWORD", "dbname": "PGDATABASE"}


def test_the_documented_shell_runner_runs_reports_and_stops_jobs(db, tmp_path):
    [script] = re.findall(r"```bash\n(.*?)```", (Path(__file__).parents[2] / "docs/protocol.md").read_text(), re.DOTALL)
    env = os.environ | {VARIABLES[key]: value for key, value in conninfo_to_dict(db.dsn).items() if key in VARIABLES}
    env |= {"PATH": f"{binaries()}:{env['PATH']}", "TMPDIR": str(tmp_path)}
    good, bad, slow = (
        db.insert(kind="shell", command=command, max_retries=0, timeout=timeout)
        for command, timeout in (('echo "it\'s"\necho é', None), ("exit 3", None), ("sleep 600", "100 ms"))
    )

    runner = Process(["bash", "-c", script], env)
    try:
        eventually(lambda: slow.ended_runs)
    finally:
        runner.close()
    assert [job.runs[0].status for job in (good, bad, slow)] == ["succeeded", "failed", "timed_out"]
    assert (good.runs[0].output, bad.last_error) == ("it's\né", "exit status 3")
