import signal
import subprocess

import pytest

from support.database import eventually

# Neither the shell nor its child heeds TERM.
STUBBORN = "trap 'echo asked nicely' TERM; (trap '' TERM; exec sleep 600) & echo $$ $! > pids; while :; do wait; done"
# `timeout` moves itself and its child into a process group of their own.
IN_ANOTHER_GROUP = "cd . && timeout 600 sh -c 'echo $$ $PPID > pids; exec sleep 600'; echo ended"


def alive(folder):
    pids = (folder / "pids").read_text().split()
    states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(pids)], capture_output=True, text=True).stdout.split()
    return [state for state in states if not state.startswith("Z")]


def shell(db, command, **args):
    return db.insert(kind="shell", command=command, args=args, max_retries=0)


def test_a_shell_job_reports_its_exit_status_and_output(db, pgwake):
    jobs = [shell(db, "echo out; echo err >&2"), shell(db, "echo why; exit 3"), shell(db, "kill -9 $$")]
    pgwake.sweep("--allow", "shell")

    assert [(job.runs[0].output, job.last_error) for job in jobs[:2]] == [
        ("out\nerr\n", None),
        ("why\n", "exit status 3"),
    ]
    assert jobs[2].last_error.startswith("killed by signal 9")


def test_output_is_a_bounded_tail_and_any_bytes_are_safe(db, pgwake):
    job = shell(db, r"yes | head -c 20000000; printf 'a\000b\377end'")
    pgwake.sweep("--allow", "shell")

    output = job.runs[0].output
    assert output.endswith("y\na\\x00b\ufffdend")
    assert len(output) < 40_000


def test_args_give_env_cwd_shell_and_stdin_and_the_run_is_in_the_environment(db, pgwake, tmp_path):
    (tmp_path / "here").mkdir()
    job = db.insert(
        kind="shell",
        command='echo "$0 ${PWD##*/} $A $N $(cat) $PGWAKE_RUN_ID $PGWAKE_SCHEDULED_FOR"',
        args={"env": {"A": "a b", "N": 5}, "cwd": "here", "shell": "bash", "stdin": "é"},
        next_due_at="2020-01-01 00:00Z",
    )
    unread = shell(db, "true", stdin="x" * 500_000)
    pgwake.sweep("--allow", "shell")

    assert job.runs[0].output == f"bash here a b 5 é {job.runs[0].id} 2020-01-01T00:00:00+00:00\n"
    assert unread.status == "succeeded"


def test_bad_args_fail_the_run_and_name_the_cause(db, pgwake):
    jobs = {
        "no/such": shell(db, "true", cwd="no/such"),
        "no program 'zsh-9'": shell(db, "true", shell="zsh-9"),
        "must run as the user": shell(db, "true", user="someone else"),
        "no option 'dir'": shell(db, "true", dir="/"),
        "args.env must be an object": shell(db, "true", env="A=1"),
        "args.env": shell(db, "true", env={"A=B": "1"}),
    }
    pgwake.sweep("--allow", "shell")

    assert [cause for cause, job in jobs.items() if cause not in job.last_error] == []


def test_it_does_not_inherit_the_runners_credentials(db, pgwake):
    job = shell(db, "env")
    secrets = {"PGPASSWORD": "hunter2", "COPY": "hunter2", "APP_DB": "postgres://a:hunter2@b/c", "TOKEN": "hunter2-api"}
    pgwake.sweep("--allow", "shell", "--http-env", "TOKEN", env=secrets | {"HARMLESS": "kept"})

    output = job.runs[0].output
    assert "HARMLESS=kept" in output
    assert [leak for leak in ("hunter2", "PGWAKE_DSN", "PGPASSFILE") if leak in output] == []


def test_a_process_left_in_the_background_does_not_hold_the_run(db, pgwake, tmp_path):
    job = shell(db, "(while [ ! -e done ]; do sleep 0.1; done) & echo $! > pids")
    pgwake.sweep("--allow", "shell")
    (tmp_path / "done").touch()

    assert job.status == "succeeded"
    eventually(lambda: not alive(tmp_path))


@pytest.mark.parametrize("status", ["cancelled", "timed_out"])
def test_stopping_ends_the_whole_session_with_term_and_then_kill(db, clock, pgwake, tmp_path, status):
    job = db.insert(kind="shell", command=STUBBORN, timeout="10 s", max_retries=0)
    runner = pgwake.start("run", "--once", "--allow", "shell")
    eventually(lambda: (tmp_path / "pids").exists() and len(alive(tmp_path)) == 2)
    if status == "cancelled":
        db.execute("select wake.cancel(%s)", job.id)
    else:
        clock.advance("11 s")

    assert runner.wait() == 0
    assert (job.runs[0].status, job.runs[0].output, alive(tmp_path)) == (status, "asked nicely\n", [])
    assert job.runs[0].error.startswith("cancelled by " if status == "cancelled" else "timed out after 10s")


@pytest.mark.parametrize("command", [STUBBORN, IN_ANOTHER_GROUP])
@pytest.mark.parametrize("ending", ["cancel", "killed runner", "frozen runner"])
def test_nothing_in_its_session_outlives_its_lease(db, pgwake, tmp_path, command, ending):
    job = shell(db, command)
    runner = pgwake.start("run", "--allow", "shell", "--lease", "3s" if ending == "frozen runner" else "1h")
    eventually(lambda: (tmp_path / "pids").exists() and len(alive(tmp_path)) == 2)
    if ending == "cancel":
        db.execute("select wake.cancel(%s)", job.id)
    else:
        runner.signal(signal.SIGKILL if ending == "killed runner" else signal.SIGSTOP)

    assert eventually(lambda: not alive(tmp_path))
    if ending == "frozen runner":
        runner.signal(signal.SIGCONT)
        eventually(lambda: job.status == "failed")
        assert "lease" in job.last_error


def test_what_a_failed_command_has_started_is_stopped_before_its_retry(db, pgwake, tmp_path):
    job = shell(db, "timeout 600 sleep 600 & echo $! > pids; exit 3")
    pgwake.sweep("--allow", "shell")

    assert (job.last_error, alive(tmp_path)) == ("exit status 3", [])


def test_a_number_in_args_env_keeps_its_digits(db, pgwake):
    job = db.insert(kind="shell", command="echo $SUM", args='{"env": {"SUM": 12345678901234567.80}}')
    pgwake.sweep("--allow", "shell")

    assert job.runs[0].output == "12345678901234567.80\n"


def test_a_process_left_in_the_background_can_still_write_after_the_runner_has_gone(db, pgwake, tmp_path):
    job = shell(db, "sh -c 'until [ -e go ]; do sleep 0.05; done; yes | head -c 200000 && touch done' & echo started")
    pgwake.sweep("--allow", "shell")
    (tmp_path / "go").touch()

    assert (job.status, job.runs[0].output) == ("succeeded", "started\n")
    eventually((tmp_path / "done").exists)


def test_a_command_too_long_for_an_argument_runs_all_the_same(db, pgwake):
    command = f"# {'x' * 200_000}\ncat; echo end"
    jobs = [shell(db, command, stdin="in "), shell(db, command, stdin="in ", shell="bash")]
    pgwake.sweep("--allow", "shell")

    assert [(job.status, job.runs[0].output) for job in jobs] == [("succeeded", "in end\n")] * 2
