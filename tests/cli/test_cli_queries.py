"""status, why, runs, requeue, next and check."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo

from pgwake import cli
from pgwake.cli._table import duration, table


def test_status_is_a_table_or_json(command, report):
    assert command("status") == (
        0,
        "JOB ID  NAME    KIND  SCHEDULE   STATE    NEXT RUN AT             LAST RUNS  USUAL DURATION\n"
        "1       report  sql   0 9 * * *  waiting  2027-01-04 09:00:00+00  ✗✓         1.5s\n",
        "",
    )
    [job] = json.loads(command("status", "--json")[1])
    assert (job["next_run_at"], job["usual_duration"]) == ("2027-01-04T09:00:00+00:00", 1.5)


def test_status_puts_recurring_jobs_first_and_says_when_there_are_more(db, command, report):
    db.insert(name="a one-off")

    _, out, err = command("status", "-n", "1", "--json")

    assert [job["name"] for job in json.loads(out)] == ["report"]
    assert "Raise --limit" in err


def test_status_leaves_out_finished_one_offs_but_not_failed_ones_and_not_from_json(db, clock, command):
    db.insert(name="done")
    db.sweep()
    assert command("status")[1] == "All jobs have finished.\n"
    db.insert(name="broken", max_retries=0)
    db.sweep(error="no")
    db.insert(name="dropped").update(status="cancelled")
    db.insert(name="waiting")

    def names(out):
        return [line.split()[1] for line in out.splitlines()[1:]]

    _, out, err = command("status")
    assert names(out) == ["broken", "waiting"]
    assert err == "Left out 2 finished one-offs. Add --all to see every job.\n"
    assert names(command("status", "--all")[1]) == ["broken", "done", "dropped", "waiting"]
    assert len(json.loads(command("status", "--json")[1])) == 4


def test_why_prints_the_databases_answer(db, command, report):
    answer = db.value("select wake.why('report')")

    assert command("why", "report") == (0, answer + "\n", "")
    assert json.loads(command("why", "1", "--json")[1]) == {"job_id": 1, "why": answer}


def test_runs_lists_the_newest_first(db, command, report):
    db.insert()
    db.scan()

    assert command("runs", "report")[1] == (
        "ID  JOB     KIND  CAUSE     ATTEMPT  STATUS     STARTED AT              DURATION  ERROR\n"
        "2   report  sql   retry     2        succeeded  2027-01-04 08:00:10+00  1.5s\n"
        "1   report  sql   schedule  1        failed     2027-01-04 08:00:00+00  0ms       disk full\n"
    )
    latest = json.loads(command("runs", "--json", "-n", "2")[1])
    assert [(run["status"], run["output"]) for run in latest] == [("running", None), ("succeeded", "42 rows")]


@pytest.mark.parametrize("job", ["report", "1"])
def test_runs_and_why_find_a_deleted_job(db, command, report, job):
    db.execute("delete from wake.jobs")

    assert len(json.loads(command("runs", job, "--json")[1])) == 2
    answer = json.loads(command("why", job, "--json")[1])
    assert answer["job_id"] == 1
    assert "deleted" in answer["why"]


def test_runs_filters_by_status_and_by_the_databases_clock(db, clock, command, report):
    db.insert()
    db.scan()
    clock.advance("1 hour")

    def ids(*arguments):
        return [run["id"] for run in json.loads(command("runs", "--json", *arguments)[1])]

    assert ids("--since", "2h") == [3, 2, 1]
    assert ids("--since", "1h") == ids("--since", "2027-01-04 09:00:11+01") == [3, 2]
    assert ids("--since", "1m") == [3]
    assert ids("--status", "failed", "--status", "running") == [3, 1]
    assert command("runs", "report", "--since", "1h", "--status", "failed") == (0, "No runs match.\n", "")
    assert "Raise --limit" in command("runs", "--since", "2h", "-n", "2")[2]
    assert [run["duration"] for run in json.loads(command("runs", "--json")[1])] == [None, 1.5, 0]


def test_a_mistaken_filter_is_refused_with_what_to_write(command):
    for arguments, complaint in [
        (["--status", "faild"], "'failed', 'timed_out'"),
        (["--since", "last night"], "Write 30m, 12h"),
        (["--follow", "--status", "running"], "Leave out --status running"),
        (["--limit", "-5"], "--limit"),
        (["--jsn"], "--json"),
    ]:
        status, out, err = command("runs", *arguments)
        assert (status, out) == (2, "")
        assert complaint in err


def test_runs_shows_output_and_errors_as_escaped_lines(db, clock, command):
    db.insert()
    db.finish(db.scan()[0], output="one\ttwo\n\x1b[2J\rthree\n", error="bad\nworse\u2028")

    assert command("runs", "--output")[1].splitlines()[2:] == [
        "  output | one     two",
        r"  output | \x1b[2J\rthree",
        "  error  | bad",
        r"  error  | worse\u2028",
    ]


def test_requeue_says_where_the_job_now_stands(db, clock, command, report):
    assert "as a requeue, and is next in line." in command("requeue", "report")[1]
    assert [run.cause for run in db.sweep()] == ["requeue"]
    clock.advance("1 day")
    assert "No live runner" in json.loads(command("requeue", "1", "--json")[1])["why"]


def test_next_previews_in_the_schedules_zone(command):
    arguments = ["next", "30 2 * * *", "--timezone", "Europe/Berlin", "--after", "2027-03-27 02:00", "-n", "2"]

    assert command(*arguments)[1] == "Sat 2027-03-27 02:30:00+01\nSun 2027-03-28 03:00:00+02\n"
    assert command(*arguments)[2] == "Runs at 02:30, every day:\n"
    assert json.loads(command(*arguments, "--json")[1]) == ["2027-03-27T02:30:00+01:00", "2027-03-28T03:00:00+02:00"]


def test_mistakes_get_one_line_with_the_cause_and_the_fix(db, new_db, command, member):
    db.insert(name="off", enabled=False)
    for arguments, complaint in [
        (["why", "nope"], 'job "nope" does not exist. Give a name or an id'),
        (["runs", "'; --"], "does not exist"),
        (["why", "\udcff"], "not valid UTF-8"),
        (["requeue", "off"], "First select wake.resume(1)"),
        (["requeue", "off", "--dsn", member("read").dsn], "permission denied"),
        (["pause", "nope"], 'job "nope" does not exist'),
        (["resume", "off", "--dsn", member("write").dsn], "permission denied"),
        (["runs", "9" * 19], "does not exist"),
        (["runs", "--since", "2027-13-45"], '"2027-13-45"'),
        (["runs", "--since", "9999999999d"], "out of range"),
        (["runs", "--follow", "nope"], "does not exist"),
        (["next", "0 25 * * *"], "Hours run from 0 to 23"),
        (["next", "@daily", "--timezone", "EST"], "not an IANA name"),
        (["next", "@daily", "--after", "soon"], '"soon"'),
        (["status", "--dsn", new_db().dsn], "Run: pgwake migrate"),
    ]:
        status, out, err = command(*arguments)
        assert (status, out) == (1, "")
        assert complaint in err
        assert "\n" not in err


def test_a_jobs_text_cannot_drive_the_terminal(db, clock, command):
    db.insert(name="a\x1b[2J\x9b\nb\u202e", max_retries=0)
    db.sweep(error="\x1b]0;title\x07\x9b")

    for arguments in (
        ["status"],
        ["runs"],
        ["why", "1"],
        ["check"],
        ["check", "--json"],
        ["requeue", "1"],
        ["pause", "1"],
        ["dismiss", "1"],
    ):
        out = command(*arguments)[1]
        assert "[2J" in out
        assert all(line.isprintable() for line in out.split("\n"))


def test_check_exits_0_when_well_1_on_problems_and_2_when_it_cannot_connect(db, pgwake, tmp_path):
    well = pgwake("check")
    db.insert(name="report")
    unwell = pgwake("check")
    nowhere = pgwake("check", "--dsn", make_conninfo(host=str(tmp_path), password="hunter2"))

    assert (well.returncode, well.stdout) == (0, "All is well.\n")
    assert (unwell.returncode, unwell.stdout) == (
        1,
        'no_runner: job report: no live runner serves kind "sql" in queue "default"\n  pgwake run\n',
    )
    assert nowhere.returncode == 2
    assert "cannot connect" in nowhere.stderr
    assert "hunter2" not in nowhere.stderr


def test_check_cuts_a_long_list_short_unless_it_is_json(db, command):
    db.execute("insert into wake.jobs (command) select 'select 1' from generate_series(1, 50)")

    assert command("check")[1].splitlines()[::2] == [
        "no_runner: 50 jobs have no runner: 1, 2, 3 and 47 more",
        "  pgwake run",
    ]
    assert len(json.loads(command("check", "--json")[1])) == 50
    assert command("check", "--dsn", "not a dsn")[0] == 2


def test_check_shows_every_different_fix_however_long_the_list(db, clock, command):
    db.execute("insert into wake.jobs (command) select 'select 1' from generate_series(1, 30)")
    db.sweep(30, error="no")
    db.insert(queue="last")
    clock.advance("1 s")
    db.scan(0, runner="another", queues=["last"], poll="1 s")
    clock.advance("1 day")

    out = command("check")[1]

    assert "--queue last" in out
    assert "no_runner: 30 jobs have no runner" in out


def test_check_does_not_call_it_well_when_it_cannot_see_everything(db, command, member):
    as_reader = ["check", "--dsn", member("read").dsn]
    assert command(*as_reader) == (0, "All is well.\n", "")

    db.execute("alter table wake.jobs enable row level security")
    status, out, err = command(*as_reader)
    assert (status, out) == (0, "No problems were found.\n")
    assert "row-level security" in err

    db.execute("comment on table wake._yoyo_version is 'pgwake sql older'")
    assert command("check")[1] == "No problems were found.\n"

    db.execute("delete from wake._yoyo_migration where migration_id like '%0002%'")
    status, out, err = command("check")
    assert (status, out) == (1, "")
    assert "outdated" in err


def test_status_prints_on_a_terminal_without_unicode(pgwake, report):
    assert " x+ " in pgwake("status", env={"PYTHONIOENCODING": "latin-1"}).stdout


@pytest.mark.parametrize(
    "name", ["status", "why", "runs", "requeue", "next", "check", "run", "pause", "resume", "cancel", "flow", "dismiss"]
)
def test_help_has_examples(name):
    assert f"    pgwake {name}" in CliRunner().invoke(cli.pgwake, [name, "--help"]).output.partition("Examples:")[2]


def test_tables_align_wide_characters_and_cut_long_cells():
    assert table([{"a": "日本", "b": "x" * 99}], ["a", "b"]) == f"A     B\n日本  {'x' * 57}..."
    assert [duration(seconds) for seconds in (0.012, 59, 61, 3720)] == ["12ms", "59.0s", "1m01s", "1h02m"]


def test_tables_show_text_that_looks_like_a_number_as_it_is_and_escape_the_rest():
    rows = [{"a": "007", "b": "1e5"}, {"a": "  1.50", "b": "\x1b[31mred\n"}, {"a": "\x01", "b": None}]

    assert table(rows, ["a", "b"]).split("\n") == ["A       B", "007     1e5", r"  1.50  \x1b[31mred\n", r"\x01"]


def test_the_runner_does_not_load_tabulate():
    script = "import sys, pgwake.cli.run, pgwake.cli.status; sys.exit('tabulate' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_next_run_keeps_its_fraction_of_a_second(db, clock, command):
    db.execute("select wake.enqueue('select 1', at => '2031-01-04 09:00:00.750001Z')")

    assert db.value("select s.next_run_at = j.next_due_at from wake.job_status s, wake.jobs j")
    [job] = json.loads(command("status", "--json")[1])
    assert job["next_run_at"] == "2031-01-04T09:00:00.750001+00:00"
