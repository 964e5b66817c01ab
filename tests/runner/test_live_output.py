"""What a live run has printed and done shows within seconds, and outlasts its runner."""

import signal
import socket
from datetime import UTC, datetime

from support.database import eventually

SECRET = "s3cret-t0ken-0123456789"
HANDLER = """
import time, pgwake

@pgwake.handler("walk")
def walk(run):
    run.set_progress(1, 4)
    time.sleep(60)
"""


def test_every_kind_shows_its_output_so_far_which_stays_after_kill_9(db, clock, pgwake, tmp_path):
    clock.set(datetime.now(UTC))
    (tmp_path / "jobs.py").write_text(HANDLER)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(20)
        jobs = [
            db.insert(command="do $$ begin raise notice 'half way'; perform pg_sleep(60); end $$"),
            db.insert(kind="shell", command="echo half way; sleep 60"),
            db.insert(
                kind="http",
                command=f"http://127.0.0.1:{server.getsockname()[1]}/",
                args={"headers": {"Authorization": {"env": "TOKEN"}}},
            ),
        ]
        handler = db.insert(kind="walk")
        flags = ["--allow", "shell,http", "--http-env", "TOKEN", "--import", "jobs"]
        runner = pgwake.start("run", *flags, env={"TOKEN": SECRET})
        with server.accept()[0] as client:
            client.recv(10_000)
            client.sendall(f"HTTP/1.1 200 OK\r\n\r\n{SECRET} half way {'.' * 1000}{SECRET[:-1]}".encode())

            eventually(lambda: all("half way" in (job.runs[0].output or "") for job in jobs))
            eventually(lambda: db.value("select progress from wake.job_status where job_id = %s", handler.id) == 0.25)
            live = [job.runs[0] for job in jobs]
            runner.signal(signal.SIGKILL)
            runner.wait()

    assert [run.status for run in live] == ["running"] * 3
    assert SECRET[:3] not in live[2].output
    clock.advance("1 hour")
    db.execute("select wake.recover()")
    assert [(job.runs[0].status, job.runs[0].output) for job in jobs] == [("lost", run.output) for run in live]
