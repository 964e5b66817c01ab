"""`pgwake apply`, and how it reads a file."""

import json
import re
from pathlib import Path

import pytest

from pgwake.cli import _jobs_file
from pgwake.errors import Error
from support.database import utc
from support.syncing import everything

MANUAL = (Path(__file__).parents[2] / "docs/jobs-as-code.md").read_text(encoding="utf-8")
EXAMPLE, RENAMED = re.findall(r"(?s)```toml\n(.*?)```", MANUAL)
START = 'source = "app"\n[jobs.a]\nschedule = "@daily"\n'
REPORT = "-- für alle\nselect '100%',\n  $1\n"


@pytest.fixture
def file(tmp_path):
    """The manual's example, in a folder that is not the working one."""
    (tmp_path / "sql").mkdir()
    (tmp_path / "sql/report.sql").write_text(REPORT, encoding="utf-8")
    (tmp_path / "jobs.toml").write_text(EXAMPLE, encoding="utf-8")
    return tmp_path / "jobs.toml"


def test_the_manuals_file_is_applied_checked_and_rolled_back(db, command, member, file):
    def apply(*options):
        return command("apply", str(file), "--dsn", writer.dsn, *options)

    writer = member("write")
    created = "created  nightly\ncreated  report\ncreated  mail.invoices\n"
    assert apply("--dry-run") == (0, created, "Jobs: 3 created. This was a dry run.\n")
    assert apply("--check")[:2] == (1, created)
    assert db.rows("table wake.jobs") == []

    assert apply() == (0, created, "Jobs: 3 created.\n")
    assert apply("--check") == (0, "", "Jobs: 3 unchanged. This was a dry run.\n")
    assert db.rows("select command, after, args, owner from wake.jobs order by id") == [
        ("call close_day()", None, {}, writer.role),
        (REPORT, ["nightly"], {}, writer.role),
        (None, None, {"batch": 100}, writer.role),
    ]

    (file.parent / "sql/report.sql").write_text("select 2")
    status, out, _ = apply("--check", "--json")
    assert (status, json.loads(out)[1]) == (1, {"name": "report", "action": "changed", "detail": "command"})

    file.write_text(f'source = "billing"\n{RENAMED}')
    assert apply()[1] == 'renamed  close-day (was "nightly"; timezone)\nremoved  mail.invoices\nremoved  report\n'
    file.write_text(EXAMPLE)
    assert apply()[1] == created.replace("created  nightly", 'renamed  nightly (was "close-day"; timezone)')
    file.write_text('source = "billing"\n[jobs]')
    assert apply()[2] == "Jobs: 3 removed.\n"


def test_a_mistake_names_the_file_the_job_and_the_key_and_changes_nothing(db, command, file):
    command("apply", str(file))
    before = everything(db)
    for old, new, words in [
        ('"10 minutes"', "600", 'job "report": timeout 600 is not a duration'),
        ("timeout", "timeuot", 'job "report": key "timeuot" is not known'),
        ("0 3 *", "0 25 *", 'job "nightly": hour "25"'),
        ('["nightly"]', '["nighty"]', 'after: step "report" follows "nighty"'),
        ("sql/report", "sql/gone", 'job "report": command_file: '),
        ("billing", "", 'source "" is empty'),
    ]:
        file.write_text(EXAMPLE.replace(old, new))
        for options in ([], ["--dry-run"]):
            status, out, complaint = command("apply", str(file), *options)
            assert (status, out) == (1, "")
            assert complaint.startswith(f"pgwake: {file}: {words}") and complaint.endswith(". Nothing was changed.")
    assert everything(db) == before

    db.execute("drop function wake.sync")
    assert "pgwake migrate" in command("apply", str(file))[2]


def test_a_file_that_is_cut_off_before_its_first_job_removes_nothing(db, command, file):
    command("apply", str(file))
    before = everything(db)
    commented_out = re.sub(r"(?m)^(?!source)", "# ", EXAMPLE)

    for text in ('source = "billing"', 'source = "billing"\n\n# The nightly', commented_out):
        file.write_text(text)
        status, out, complaint = command("apply", str(file))
        assert (status, out) == (1, "") and "add the line [jobs]" in complaint
    for end in range(EXAMPLE.index("[jobs.nightly]") + len("[jobs.nightly")):
        file.write_text(EXAMPLE[:end])
        with pytest.raises(Error):
            _jobs_file.read(file)
    assert everything(db) == before

    file.write_text('source = "billing"\n[jobs]')
    assert command("apply", str(file))[2] == "Jobs: 3 removed.\n"


def test_dates_are_read_in_the_jobs_zone_and_names_cannot_drive_the_terminal(db, command, file):
    file.write_text(r"""
        source = "app"
        [jobs."a\u001b[2J\n"]
        schedule = "@daily"
        kind = "greet"
        timezone = "Asia/Tokyo"
        starts_at = 2031-02-01
        ends_at = 2031-03-01 09:00:00-01:00
        args.days = [2031-02-01]""")

    assert command("apply", str(file))[:2] == (0, "created  a\\x1b[2J\\n\n")
    assert db.rows("select starts_at, ends_at, args from wake.jobs") == [
        (utc("2031-01-31 15:00"), utc("2031-03-01 10:00"), {"days": ["2031-02-01"]})
    ]
    file.write_text('source = "app"\n[jobs."a\\u001b"]\n"b\\u001b" = nan')
    assert 'job "a\\u001b": b\\x1b: ' in command("apply", str(file))[2]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-8", "\r\n"), ("utf-8", "\r")])
def test_files_saved_on_windows_read_the_same(file, encoding, newline):
    text = EXAMPLE.replace('"call close_day()"', "'''\ncall a();\ncall b()'''")
    file.write_text(text)
    clean = _jobs_file.read(file)
    assert [job.get("command") for job in clean.jobs] == ["call a();\ncall b()", REPORT, None]

    file.write_text(text, encoding=encoding, newline=newline)
    (file.parent / "sql/report.sql").write_text(REPORT, encoding=encoding, newline=newline)

    assert _jobs_file.read(file) == clean


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["jobs.toml", "sql/report.sql"])
def test_another_encoding_is_refused_and_never_misread(file, name, encoding):
    (file.parent / name).write_text("# é" if encoding == "cp1252" else "# e", encoding=encoding)
    with pytest.raises(Error, match="Save it as UTF-8"):
        _jobs_file.read(file)


@pytest.mark.parametrize("value", ["hunter2", "“hunter2”", '"hunter2', r'"\hunter2"', '"a" hunter2'])
def test_a_syntax_error_names_the_file_and_the_line_but_no_value(command, file, value):
    file.write_text(f"{START}args.password = {value}\n", encoding="utf-8")

    status, _, complaint = command("apply", str(file))

    assert status == 1 and complaint.startswith(f"pgwake: {file}: it is not valid TOML: ")
    assert "at line 4, " in complaint and "hunter2" not in complaint


MISTAKES = [
    ("", '"source" is missing'),
    ("source = 5", '"source" is missing, or is not text'),
    ('[jobs.a]\nsource = "app"', "Start the file with"),
    ('source = "app"\n[job.a]', 'key "job" is not known'),
    ('source = "app"\n[[jobs]]\nname = "a"', '"jobs" is not a table'),
    ('source = "app"\n[[jobs.a]]', 'job "a": it is not a table'),
    ('source = "app"\n[jobs.a.b]\ncommand = "x"', 'in quotes: [jobs."a.b"]'),
    (START + 'name = "b"', 'job "a": key "name"'),
    (START + 'command = "x"\ncommand_file = "y"', 'job "a": it has both'),
    (START + "command_file = 5", 'job "a": command_file: it is not a path'),
    (START + 'command_file = "sql"', "Is a directory"),
    (START + "command_file = 'sql\\report.sql'", "Write / between folders"),
    (START + 'command_file = "sql\\report.sql"', "Write / between folders"),
    (START + 'command = "a\\u0000"', 'job "a": command: PostgreSQL cannot store a NUL'),
    (START + "args = { n = [inf] }", 'job "a": args: JSON has no number inf'),
    (START + "args = " + "[" * 5000, "nested too deeply"),
    (START + "priority = " + "9" * 5000, "not valid TOML"),
    (START + "priority = 0x" + "f" * 5000, 'job "a": priority: a whole number has more than 64 bits'),
    (START + 'schedule = "@hourly"\n', "it is not valid TOML: Cannot overwrite a value (at line 4, "),
    (START + 'schedule = "@hourly"', "it is not valid TOML: Cannot overwrite a value (at line 4, "),
    (START + 'command = """select 1\n\n', "it is not valid TOML: Unterminated string"),
]


@pytest.mark.parametrize(("text", "words"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_malformed_file_gets_its_cause(file, text, words):
    file.write_text(text, encoding="utf-8")
    with pytest.raises(Error, match=re.escape(words)):
        _jobs_file.read(file)


def test_files_past_their_limits_are_refused(file):
    report = file.parent / "sql/report.sql"
    report.write_text("x" * 2**20)
    assert len(_jobs_file.read(file).jobs[1]["command"]) == 2**20

    file.write_text('source = "app"\n' + "".join(f'jobs.j{n}.command_file = "sql/report.sql"\n' for n in range(51)))
    with pytest.raises(Error, match=r'job "j50": command_file: .* over 50 MB'):
        _jobs_file.read(file)
    report.write_text("é" * (2**19 + 1), encoding="utf-8")
    with pytest.raises(Error, match="larger than 1 MB"):
        _jobs_file.read(file)
    file.write_text("#" * (10 * 2**20 + 1))
    with pytest.raises(Error, match="larger than 10 MB"):
        _jobs_file.read(file)


def test_a_number_in_args_keeps_its_digits(db, pgwake, tmp_path):
    lines = [
        'source = "pay"',
        "[jobs.pay]",
        'schedule = "@daily"',
        'kind = "pay"',
        "args.sum = 12_345_678_901_234_567.89",
    ]
    (tmp_path / "jobs.toml").write_text("\n".join(lines))

    assert pgwake("apply", "jobs.toml").returncode == 0
    assert db.value("select args::text from wake.jobs") == '{"sum": 12345678901234567.89}'
