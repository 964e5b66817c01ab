"""The flags of `pgwake run` as environment variables, and shell completion."""

import os
import subprocess

import pytest

from pgwake import cli
from pgwake.cli.run import run
from support.processes import PGWAKE


@pytest.fixture
def parse(monkeypatch):
    def parse(*flags, **variables):
        with monkeypatch.context() as environment:
            for name, value in variables.items():
                environment.setenv(f"PGWAKE_{name}", value)
            return run.make_context("run", list(flags)).params

    return parse


def test_each_flag_has_a_variable_and_wins_over_it(parse):
    for option in run.params:
        flag = option.opts[0]
        if flag in ("--dsn", "--ping"):
            continue
        name = flag[2:].upper().replace("-", "_")
        value, other = ("json", "text") if flag == "--log-format" else ("7", "8")
        if option.is_flag:
            assert parse(**{name: "true"}) == parse(flag, **{name: "0"}) == parse(flag) != parse(**{name: "no"})
        else:
            assert parse(**{name: value}) == parse(flag, value, **{name: other}) == parse(flag, value) != parse()
        assert parse(**{name: ""}) == parse()


def test_a_repeatable_flag_takes_a_list_and_any_other_its_whole_value(parse):
    given = parse(QUEUE="a,b c, 'd, e' \"it's\" #f", PASSWORD_COMMAND="cat 'a,b' c", DSN="host=a port=1")

    assert given["queues"] == ("a", "b", "c", "d, e", "it's", "#f")
    assert (given["password_command"], given["dsn"]) == ("cat 'a,b' c", None)


def test_a_misspelt_variable_gets_a_warning_and_one_of_another_command_does_not(pgwake):
    pgwake.env |= {"PGWAKE_QUEUES": "mail", "PGWAKE_WEB_TOKEN": "x"}

    result = subprocess.run([PGWAKE, "run", "--once"], env=pgwake.env, capture_output=True, text=True, check=True)

    warnings = [line for line in result.stderr.splitlines() if line.startswith("pgwake: warning")]
    assert warnings == ["pgwake: warning: PGWAKE_QUEUES is not read. Did you mean PGWAKE_QUEUE?"]


def test_a_runner_that_a_shell_job_starts_does_not_take_that_jobs_database(parse):
    assert parse(DATABASE="shop")["databases"] == ("shop",)
    assert parse(DATABASE="shop", RUN_ID="7")["databases"] == ()


def test_a_bad_value_is_refused_with_its_variables_name_and_no_secret(command, monkeypatch):
    monkeypatch.setenv("PGWAKE_PASSWORD_COMMAND", "echo hunter2")
    monkeypatch.setenv("PGWAKE_PING", "http://127.0.0.1/hunter2")
    for name, value in [
        ("CONCURRENCY", "many"),
        ("CONCURRENCY", "0"),
        ("POLL", "soon"),
        ("NO_SQL", "perhaps"),
        ("LOG_FORMAT", "xml"),
        ("ALLOW", "shell,ftp"),
        ("QUEUE", "'hunter2"),
        ("DATABASE", "host=a password=hunter2"),
        ("IMPORT", "no_such_module"),
    ]:
        with monkeypatch.context() as environment:
            environment.setenv(f"PGWAKE_{name}", value)
            status, _, err = command("run", "--once")
            assert status and f"PGWAKE_{name}" in err
            assert "hunter2" not in err + command("run", "--help")[1]
    assert "PGWAKE_" not in command("run", "--poll", "soon")[2]


def test_a_real_runner_reads_them_and_other_commands_do_not(db, pgwake, command, monkeypatch):
    mail, other = db.insert(queue="mail"), db.insert(name="other")
    variables = {"PGWAKE_ONCE": "1", "PGWAKE_QUEUE": "mail", "PGWAKE_NAME": "from-env", "PGWAKE_LOG_FORMAT": "json"}

    assert pgwake("run", env=variables).stderr.startswith("{")
    assert ([run.runner for run in mail.runs], other.runs) == (["from-env"], [])

    monkeypatch.setenv("PGWAKE_QUEUE", "mail")
    monkeypatch.setenv("PGWAKE_DATABASE", "nowhere")
    assert "other" in command("status")[1]


def test_bash_completes_commands_and_flags():
    script = """
        eval "$(_PGWAKE_COMPLETE=bash_source pgwake)"
        complete_line() {
          COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMPREPLY=()
          _pgwake_completion pgwake
          echo "${COMPREPLY[@]}"
        }
        complete_line pgwake dis
        complete_line pgwake retry --f"""
    path = os.pathsep.join([str(PGWAKE.parent), os.environ["PATH"]])

    bash = subprocess.run(["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)

    assert (bash.stdout, bash.stderr) == ("dismiss\n--failed\n", "")


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_a_script_and_answers(shell, monkeypatch, capsys):
    def ask(instruction):
        monkeypatch.setenv("_PGWAKE_COMPLETE", f"{shell}_{instruction}")
        with pytest.raises(SystemExit, match="0"):
            cli.main()
        return capsys.readouterr().out

    monkeypatch.setenv("COMP_WORDS", "pgwake run --log-format j")
    monkeypatch.setenv("COMP_CWORD", "j" if shell == "fish" else "3")

    assert "_pgwake_completion" in ask("source")
    assert "json" in ask("complete")
