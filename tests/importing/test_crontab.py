"""`pgwake import crontab`"""

import io
import json
import os
import pwd
import re
from pathlib import Path

import pytest

from pgwake import Error
from pgwake.importing import crontab_dialects, crontab_file, crontab_names, host
from pgwake.importing.crontab_warnings import command_warnings
from support.importing import run_import
from support.installs import psql

OUTSIDE = Path(os.environ.get("PGWAKE_TEST_DATA", Path(__file__).parents[3] / "shared/data")) / "crontabs"
SAMPLE = """\
# Sauvegardes de l'été
GREETING = "déjà vu"

*/5 * * * * cd /srv && ./poll.sh --name café
@daily echo $GREETING
"""


def read(data, system=False):
    return crontab_file.read(io.BytesIO(data if isinstance(data, bytes) else data.encode()), system=system).entries


def jobs(db, columns):
    return db.rows(f"select {columns} from wake.jobs order by id")


@pytest.fixture
def load(db, tmp_path):
    def load(text, *options, file="crontab"):
        path = tmp_path / file
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return run_import(db, "crontab", path, "--timezone", "UTC", *options)

    return load


def test_a_line_from_standard_input_runs_as_cron_would_run_it(db, clock, pgwake, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    text = f"HOME={home}\nWORD=' a b '\n0 18 * * * echo \"[$WORD]\" 100\\% > out; cat >> out%one%two\n"

    result = pgwake("import", "crontab", "-", input=text, env={"TZ": "Asia/Tokyo"})
    clock.set("2027-01-04 09:00Z")
    pgwake.sweep("--allow", "shell")

    assert "this host's time zone, Asia/Tokyo" in result.stderr
    assert (home / "out").read_text() == "[ a b ] 100%\none\ntwo\n"


def test_each_entry_is_a_shell_job_as_written_with_the_variables_above_it(db, load):
    load("01 4 * * Sun  a  'b' # c\nSHELL=/bin/bash\nCRON_TZ=Asia/Tokyo\n@hourly b\nCRON_TZ=\n@daily c\n")

    assert jobs(db, "schedule, command, timezone, args ->> 'shell' as shell, kind, max_retries, enabled") == [
        ("01 4 * * Sun", "a  'b' # c", "UTC", None, "shell", 0, True),
        ("@hourly", "b", "Asia/Tokyo", "/bin/bash", "shell", 0, True),
        ("@daily", "c", "UTC", "/bin/bash", "shell", 0, True),
    ]


@pytest.mark.parametrize(
    ("line", "variables"),
    [
        ("A = b  c ", {"A": "b  c"}),
        ("A=' b '", {"A": " b "}),
        ('A=""', {"A": ""}),
        ('"A B"=c', {"A B": "c"}),
        ("A=$HOME/b # c", {"A": "$HOME/b # c"}),
        ("A=b C=d%e", {"A": "b C=d%e"}),
    ],
)
def test_variables_are_read_as_cron_reads_them(line, variables):
    assert read(f"{line}\n* * * * * X=1 run")[0].variables == variables


@pytest.mark.parametrize(
    ("written", "command", "stdin"),
    [
        (r"date +\%F", "date +%F", None),
        (r"cat%a%%50\%%", "cat", "a\n\n50%\n"),
        (r"find -exec rm {} \;", r"find -exec rm {} \;", None),
        (r"echo \\%b", "echo \\\\", "b\n"),
        ("cat%", "cat", None),
    ],
)
def test_a_percent_sign_starts_standard_input_unless_it_is_escaped(written, command, stdin):
    assert [(entry.command, entry.stdin) for entry in read(f"@daily {written}")] == [(command, stdin)]


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(SAMPLE.replace("\n", "\r\n"), id="crlf"),
        pytest.param(SAMPLE.replace("\n", "\r"), id="cr"),
        pytest.param(SAMPLE.encode("utf-8-sig"), id="bom"),
        pytest.param(SAMPLE.replace("* ", "*\t").replace("@daily ", "\t@daily\t\t"), id="tabs"),
        pytest.param(SAMPLE.replace(" ", "\u00a0"), id="non-breaking"),
        pytest.param(SAMPLE.replace("\n", "  \n"), id="trailing-spaces"),
        pytest.param(SAMPLE.rstrip(), id="no-final-newline"),
    ],
)
def test_a_file_gives_the_same_entries_however_it_was_saved(saved):
    assert read(saved) == read(SAMPLE)
    assert (read(saved)[0].command, read(saved)[0].variables) == (
        "cd /srv && ./poll.sh --name café",
        {"GREETING": "déjà vu"},
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        pytest.param("@daily a\n@daily é".encode("latin-1"), "line 2: it is not UTF-8", id="latin-1"),
        pytest.param(SAMPLE.encode("utf-16"), "line 1: it is not UTF-8 text. Save the file as UTF-8", id="utf-16"),
        pytest.param("@daily a".encode("utf-16-le"), "line 1: it is not UTF-8", id="utf-16-without-a-bom"),
        pytest.param(b"#" * (10 * 1024 * 1024 + 1), "larger than 10 MB", id="huge"),
        pytest.param(b"@daily a\n" * 10_001, "Split it", id="too-many"),
    ],
)
def test_a_file_that_cannot_be_read_rightly_is_refused(data, message):
    with pytest.raises(Error, match=message):
        read(data)


def test_names_are_readable_free_of_secrets_and_the_same_in_every_release():
    text = """
        0 3 * * * PGPASSWORD='top secret' nice -n 5 /usr/bin/pg_dump app
        * * * * * cd /srv/app && php artisan schedule:run
        * * * * *   cd /srv/app &&  php artisan schedule:run
        @daily sh -c 'curl -u me:secret example.test'
    """
    assert crontab_names.names(read(text)) == [
        "pg_dump-69e000ad",
        "artisan-f06296e5",
        "artisan-f06296e5-2",
        "job-90584e27",
    ]


def test_importing_again_changes_nothing_and_keeps_a_pause(db, load):
    load(SAMPLE)
    db.execute("update wake.jobs set enabled = false, timeout = '1 hour'")
    before = db.rows("select to_jsonb(jobs) from wake.jobs order by id"), db.rows("table wake.events")

    assert "2 unchanged" in load(f"# moved down\n{SAMPLE}", "--prune").stderr
    assert (db.rows("select to_jsonb(jobs) from wake.jobs order by id"), db.rows("table wake.events")) == before


def test_a_changed_variable_updates_the_job_in_place(db, load):
    load("A=1\n@daily run")
    assert "1 updated" in load("A=2\n@daily run").stderr
    assert jobs(db, "id, args -> 'env' as env") == [(1, {"A": "2"})]


def test_prune_removes_only_the_jobs_of_lines_that_left_this_file(db, load):
    load("@daily stays\n@daily leaves")
    load("@daily neighbour", file="other/crontab")
    label = db.value("select split_part(name, ':', 1) from wake.jobs where command = 'stays'")
    db.insert(name=f"{label}:by-hand", kind="shell", schedule="@daily", command="mine")

    assert "has left the file" in load("@daily stays").stderr
    assert len(jobs(db, "id")) == 4
    load("@daily stays", "--prune")

    assert jobs(db, "command") == [("stays",), ("neighbour",), ("mine",)]


def test_a_file_that_moved_is_recognised_instead_of_running_twice(db, load):
    load(SAMPLE, "--name", "web")
    with pytest.raises(Error, match="already imported under the name 'web'"):
        load(SAMPLE, file="moved")
    assert "2 unchanged" in load(SAMPLE, "--name", "web", file="moved").stderr


def test_a_pipe_prunes_only_by_name_and_never_when_it_is_empty(db):
    run_import(db, "crontab", "-", "--name", "alice", input=SAMPLE)

    assert "Give --name" in run_import(db, "crontab", "-", "--prune", input="@daily a").stderr
    with pytest.raises(Error, match="is empty"):
        run_import(db, "crontab", "-", "--prune", "--name", "alice", input="")
    assert len(jobs(db, "id")) == 2


def test_prune_removes_nothing_for_a_file_that_is_cut_off_before_its_first_job(db, load):
    load(SAMPLE)

    for text in ("# Sauvegardes", SAMPLE[: SAMPLE.index("*/5")], "@reboot start"):
        with pytest.raises(Error, match="may have been cut off") as raised:
            load(text, "--prune")
    assert len(jobs(db, "id")) == 2

    db.execute(re.search("delete from .*;", str(raised.value))[0])
    assert jobs(db, "id") == []


def test_prune_keeps_the_job_of_a_line_whose_schedule_was_mistyped(db, load):
    load("@reboot start\n@daily stays\n0 2-22 * * * poll")

    with pytest.raises(Error, match=r"line 3: its schedule '0 22-2 \* \* \*' cannot carry over"):
        load("@reboot start\n@daily stays\n0 22-2 * * * poll", "--prune")
    assert len(jobs(db, "id")) == 2

    assert "1 removed" in load("@reboot start\n@daily stays", "--prune").stderr


def test_what_cannot_carry_over_is_reported_by_line_and_the_rest_is_imported(db, load):
    lines = {
        "MAILTO=ops": "MAILTO is not carried over",
        "@reboot start": "not imported: @reboot",
        "0 0 30 2 * never": "not imported: .* never matches",
        "0 22-2 * * * night": "not imported: the range 22-2",
        "0 9 * * 5#2 friday": "imported as '0 9 \\* \\* 5'",
        "0 */36 * * * daily": "step /36 is larger than the hour field",
        "0 1 9 * * * seconds": "sixth time field",
    }
    text = "\n".join(lines) + "\n@daily date +%F"

    warnings = [line for line in load(text).stderr.splitlines() if line.startswith("warning")]

    for number, (warning, expected) in enumerate(zip(warnings, [*lines.values(), "% ends"], strict=True), 1):
        assert re.match(f"warning: line {number}: .*{expected}", warning)
    assert jobs(db, "schedule") == [("0 9 * * 5",), ("0 */36 * * *",), ("0 1 9 * *",), ("@daily",)]


def test_a_malformed_line_is_named_with_its_cause_and_nothing_is_imported(db, load):
    for line, cause in {
        "0 25 * * * late": 'hour "25" is out of range',
        "* * * * *": "ends too soon",
        "* * * * backup now": 'day-of-week "backup"',
        "@fortnightly run": "not a known macro",
        "export A=b": "neither a job nor a variable",
        'A="b': "must end with its quote",
        "40~10 * * * * run": "minute '40~10' is not a range",
        "@daily -x run": "'-x' is not a flag",
        "@daily -n": "command is empty",
        "@daily %input": "command is empty",
        "@daily " + "x" * 1_100_000: "larger than 1 MB",
    }.items():
        with pytest.raises(Error, match=f"^line 3: .*{cause}.*Nothing was imported"):
            load(f"@daily fine\n\n{line}\n")
    with pytest.raises(Error, match=r'line 2: timezone "CET"'):
        load("CRON_TZ=CET\n@daily run")
    assert jobs(db, "id") == []


def test_a_user_column_sets_the_queue_and_the_job_never_runs_as_another(db, load, clock, pgwake):
    me = pwd.getpwuid(os.geteuid()).pw_name
    report = load(f"@hourly {me} true\n@hourly someone-else true", "--system").stderr
    clock.advance("1 hour")

    pgwake.sweep("--allow", "shell")

    assert "line 2: pgwake cannot switch to user someone-else" in report
    assert db.rows("select queue, r.status from wake.runs r join wake.jobs j on j.id = job_id order by j.id") == [
        (me, "succeeded"),
        ("someone-else", "failed"),
    ]


def test_the_wrong_choice_of_system_gets_a_message(db, load):
    commands = ["/srv/run", "cd /srv && make", "$BIN/run", '"${BIN}/run" now', "~/run", "./run", "bin/run", "A=1 run"]
    for command in ("root run-parts /etc/cron.hourly", "www:www -n psql app", *(f"reporter {c}" for c in commands)):
        with pytest.raises(Error, match=r"line 1: .* looks like a user column. Give --system"):
            load(f"@daily {command}")
    with pytest.raises(Error, match="looks like a user column"):
        load("@daily mytool update", file="cron.d/mine")
    with pytest.raises(Error, match="leave out --system"):
        load("@daily /srv/run now", "--system")

    load("@daily php /srv/a.php\n@daily sync -f /srv\n@daily mytool update\n@daily cd /srv && make")
    load("@daily mytool /srv/data", "--no-system")
    assert len(jobs(db, "id")) == 5


def test_the_dialects_of_cronie_and_the_bsds_are_imported_with_a_warning_each(db, load):
    lines = {
        "0 3 * * * -n backup": ("0 3 * * *", "backup"),
        "0 4 * * * -s -nq backup -n": ("0 4 * * *", "backup -n"),
        "-*/15 * * * * quiet": ("*/15 * * * *", "quiet"),
        "-@daily quiet": ("@daily", "quiet"),
        "0 0 * * sat-sun weekend": ("0 0 * * sat-sun", "weekend"),
        "0 0 * * 1,5-0 weekend": ("0 0 * * 1,5-0", "weekend"),
        "@every_minute poll now": ("* * * * *", "poll now"),
        "@every_second poll": ("every 1 second", "poll"),
        "@300 poll": ("every 300 seconds", "poll"),
    }

    report = load("\n".join(lines)).stderr

    assert jobs(db, "schedule, command") == list(lines.values())
    assert re.findall(r"warning: line (\d+)", report) == [str(number + 1) for number in range(len(lines))]


def test_flags_follow_the_user_column_whose_group_is_dropped(db, load):
    report = load("@daily www:staff/daemon -n backup", "--system").stderr

    assert jobs(db, "queue, command") == [("www", "backup")]
    assert "the group staff/daemon is dropped" in report


@pytest.mark.parametrize(
    ("written", "possible"),
    [
        ("10~12 2 * * *", {f"{minute} 2 * * *" for minute in (10, 11, 12)}),
        ("?10-12 2 ? * *", {f"{minute} 2 ? * *" for minute in (10, 11, 12)}),
        ("~1,58~ 2 * * *", {f"{early},{late} 2 * * *" for early in (0, 1) for late in (58, 59)}),
        ("0~59/3 * * * *", {f"{offset}-59/3 * * * *" for offset in (0, 1, 2)}),
        ("0 ? * * *", {f"0 {hour} * * *" for hour in range(24)}),
        ("0 0 ~ * *", {f"0 0 {day} * *" for day in range(1, 29)}),  # a later day would miss some months
        ("0 0 * * Sat~Sun", {"0 0 * * 6", "0 0 * * 7"}),
    ],
)
def test_random_values_become_fixed_ones_that_cover_their_range(written, possible):
    assert {crontab_dialects.translate(written, f"job{number}")[0] for number in range(500)} == possible


def test_a_random_value_is_the_same_at_every_import(db, load):
    assert "is imported as '" in load("~ ~ * * * backup", "--dry-run").stderr
    assert len({load("~ ~ * * * backup", "--dry-run", "--name", "web").stdout for _ in range(2)}) == 1
    assert "1 added" in load("~ ~ * * * backup").stderr


def test_a_line_whose_flag_an_earlier_release_left_in_the_command_is_mended_in_place(db, load):
    db.insert(name="web:backup-2fee541c", kind="shell", schedule="0 3 * * *", command="-n backup")

    assert "Jobs: 1 updated." in load("0 3 * * * -n backup", "--name", "web").stderr
    assert jobs(db, "command") == [("backup",)]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("@daily /usr/bin/pg_dump app | gzip > app.gz", "pg_dump will not get the runner's PG* variables"),
        ("PGHOST=db\n@daily cd /srv && vacuumdb --all", "vacuumdb will not get"),
        ('@daily ./report.py "${DATABASE_URL}"', "$DATABASE_URL will be empty"),
        ("PGPASSFILE=/etc/pgpass\n@daily psql -h $PGHOST", "$PGHOST will be empty"),
        ("PGSERVICE=app\n@daily psql -c 'select 1'", None),
        ("@daily PGPASSWORD=secret psql -c 'select 1'", None),
        ("@daily /srv/psql/report-psql.sh $PGWAKE_RUN_ID", None),
    ],
)
def test_a_command_that_counts_on_the_runners_database_variables_is_warned_of(text, warning):
    assert [found.startswith(warning) for found in command_warnings(read(text)[0])] == ([True] if warning else [])


def test_a_dry_run_changes_nothing_and_its_sql_does_what_the_import_does(db, load):
    text = "A=it's \\ \"x\" :y\n@daily echo 'a''b' \\n $$ :z \x1b[2J é \u202e; -- \\%s%in\\put"
    load("@daily old")

    result = load(text, "--dry-run", "--prune")

    assert jobs(db, "command") == [("old",)]
    assert all(line.isprintable() for line in result.output.split("\n"))
    assert psql(db.dsn, f"set standard_conforming_strings = off; {result.stdout}").returncode == 0
    assert jobs(db, "command") == [(read(text)[0].command,)]
    assert "Jobs: 1 unchanged." in load(text, "--prune").stderr


def test_the_hosts_zone_is_found_by_name_or_asked_for(tmp_path, monkeypatch):
    monkeypatch.delenv("TZ", raising=False)
    localtime = tmp_path / "localtime"
    assert host.timezone(tmp_path) == "UTC"

    localtime.symlink_to("../usr/share/zoneinfo/America/Argentina/Salta")
    assert host.timezone(tmp_path) == "America/Argentina/Salta"

    localtime.unlink()
    localtime.write_bytes(b"TZif")
    with pytest.raises(Error, match="--timezone"):
        host.timezone(tmp_path)


@pytest.mark.skipif(not OUTSIDE.is_dir(), reason="the outside data is absent: set PGWAKE_TEST_DATA")
def test_real_crontabs_give_the_entries_in_their_index(db):
    cases = json.loads((OUTSIDE / "index.json").read_text())
    assert cases
    for case in cases:
        db.execute("delete from wake.jobs")
        arguments = ["crontab", OUTSIDE / case["file"], "--timezone", "UTC"]
        if case["user_column"]:
            with pytest.raises(Error, match="looks like a user column"):
                run_import(db, *arguments)
            arguments.append("--system")

        run_import(db, *arguments)

        assert jobs(db, "schedule, command, timezone, queue, args ->> 'stdin' as stdin, args -> 'env' as env") == [
            (
                entry["schedule"],
                entry.get("shell_command", entry["command"]),
                entry.get("timezone", "UTC"),
                entry.get("user", "default"),
                entry.get("stdin"),
                case["env"] or None,
            )
            for entry in case["entries"]
            if entry["schedule"] != "@reboot"
        ], case["file"]
