"""An import stores no secret, since every reader sees a job's command and args. Its advice for each secret works."""

import io

import pytest

from pgwake import Error
from pgwake.importing import crontab_file, crontab_secrets, secrets
from support.importing import run_import

SECRET_NAMES = """PGPASSWORD MYSQL_PWD GITHUB_TOKEN CLIENT_SECRET STRIPE_KEY AWS_SECRET_ACCESS_KEY SECRET_KEY_BASE
    DB_PASS SMTP_PASSWD BORG_PASSPHRASE SSHPASS APIKEY API_KEY_2 DB_PASSWORD_PROD REDISCLI_AUTH TOKEN KEY db_password
    apiToken STRIPE_KEY_LIVE SMTPPASS MYSQLPWD VAULT_SECRET_ID""".split()  # noqa: SIM905
HARMLESS_NAMES = """PWD OLDPWD KEYBOARD PGPASSFILE PASSWORD_FILE RESTIC_PASSWORD_COMMAND AWS_ACCESS_KEY_ID MONKEY BYPASS
    PASSENGER_ENV TOKENIZERS_PARALLELISM TOKEN_URL PUBLIC_KEY SSH_AUTH_SOCK SSH_ASKPASS AUTHOR""".split()  # noqa: SIM905


def refusal(text):
    try:
        crontab_secrets.refuse(crontab_file.read(io.BytesIO(text.encode()), system=False))
    except Error as error:
        assert "hunter2" not in str(error)
        return str(error)
    return None


@pytest.mark.parametrize(
    "form",
    [
        "{}=hunter2\n@daily run",
        '{} = "hunter2 b"\n@daily run',
        "@daily {}=hunter2 run",
        "@daily cd /srv && A=1 {}='$hunter2' run",
        "@daily export {}=hunter2; run",
        "@daily sh -c 'env {}=\"hunter2\" run'",
        "@daily sh%{}=hunter2 run",
    ],
)
def test_a_variable_is_refused_by_its_name_wherever_it_is_set(form):
    for name in SECRET_NAMES:
        assert f"{name} (line 1)" in refusal(form.format(name))
    assert [name for name in HARMLESS_NAMES if refusal(form.format(name))] == []


@pytest.mark.parametrize(
    ("line", "called"),
    [
        ("BROKER=amqp://app:hunter2@mq/", "BROKER"),
        ("CACHE=redis://:hunter2@cache", "CACHE"),
        ("CONN=host=db password=hunter2", "CONN"),
        ("API_TOKEN=$hunter2", "API_TOKEN"),
        ("@daily DB='postgres://app:hunter2@db/app' run", "DB"),
        ("@daily A_TOKEN=hunter2_secret=x run", "A_TOKEN"),
        ("@daily A_TOKEN=${OTHER:-hunter2} run", "A_TOKEN"),
        ("@daily psql postgresql://app:a/hunter2_token=x@db/app", "the password in a URL"),
        ("@daily psql 'host=db password=hunter2'", "password"),
        ("@daily curl 'https://example.test/cron?a=1&api_key=hunter2'", "api_key"),
        ("@daily backup --db-password=hunter2", "db-password"),
        ("@daily backup --token hunter2", "the value of an option"),
        ("@daily mysqldump -u app -phunter2 app", "the password after -p"),
        ("@daily sshpass -p hunter2 scp a b:", "the password of sshpass"),
        ("@daily curl -s -u app:hunter2 example.test", "the password of curl's user"),
        ('@daily curl -H "Authorization: Bearer hunter2" example.test', "the Authorization header"),
        ("@daily curl -H 'X-Api-Key: hunter2' example.test", "X-Api-Key"),
        ("""@daily curl -d '{"token": "hunter2"}' example.test""", "token"),
    ],
)
def test_a_secret_within_a_value_or_a_command_is_refused(line, called):
    assert f"secrets: {called} (line 1). " in refusal(line)


@pytest.mark.parametrize(
    "line",
    [
        "PGPASSWORD=",
        "USE_TOKEN=true",
        "SSH_KEY=/home/app/.ssh/id_ed25519",
        "DATABASE_URL=postgresql://app@db:5432/app",
        "SITE=https://example.test:8443/users/@me",
        '@daily PGPASSWORD="$(cat ~/pw)" A_TOKEN=$OTHER B_TOKEN=`cat b` C_TOKEN=${C:?} run',
        "@daily psql postgresql://app:$DB_PASSWORD@db/app",
        '@daily curl -u "app:$API_TOKEN" -H "Authorization: Bearer $API_TOKEN" example.test',
        "@daily pg_dump --no-password app | sort --key=2 && echo 'token: renewed'",
        "@daily mysqldump -p$MYSQL_PASSWORD --port=3306 app; mkdir -pv /srv/a",
        "@daily docker login --password-stdin < ~/pw",
    ],
)
def test_what_only_leads_to_a_secret_is_imported(line):
    assert refusal(line) is None


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_a_refusal_names_every_secret_shows_none_and_stores_nothing(db, pgwake, options):
    text = "@daily fine\nPGPASSWORD=hunter2\n@daily A_TOKEN=hunter2 B_KEY=hunter2 run\n* * * * C_SECRET=hunter2 run"

    result = pgwake("import", "crontab", "-", *options, input=text)

    assert (result.returncode, result.stdout, db.rows("table wake.jobs")) == (1, "", [])
    assert "PGPASSWORD (line 2), A_TOKEN (line 3), B_KEY (line 3), C_SECRET (line 4)" in result.stderr
    assert ".pgpass" in result.stderr and "hunter2" not in result.stderr


def test_the_advice_gets_each_secret_to_its_job(db, clock, pgwake, tmp_path):
    url = "postgresql://app:hunter2@db/app"
    advice = refusal(f"API_TOKEN=hunter2\nREPORTS={url}\nPOSTGRES_PASSWORD=hunter2")
    assert "Set API_TOKEN in the environment of `pgwake run`" in advice
    assert 'export REPORTS="$(cat FILE)";' in advice and 'export POSTGRES_PASSWORD="$(cat FILE)";' in advice

    (tmp_path / "url").write_text(url)
    command = f'export REPORTS="$(cat {tmp_path}/url)"; echo $API_TOKEN $REPORTS $PGPASSFILE > {tmp_path}/out'
    run_import(db, "crontab", "-", input=f"PGPASSFILE=/etc/pgpass\n@hourly {command}")
    clock.advance("1 hour")
    pgwake("run", "--once", "--allow", "shell", env={"API_TOKEN": "hunter2"})

    assert (tmp_path / "out").read_text() == f"hunter2 {url} /etc/pgpass\n"


@pytest.mark.parametrize(
    "command",
    [
        "select dblink_exec('host=db password=hunter2', 'vacuum')",
        "select dblink_exec($$postgresql://app:hunter2@db/app$$, 'vacuum')",
        """select net.http_post('https://example.test', headers := '{"Authorization": "Bearer hunter2"}')""",
        """select net.http_post('https://example.test', headers := '{"apikey":"hunter2"}')""",
        "do $$ begin perform post(jsonb_build_object('Authorization', 'Bearer hunter2')); end $$",
        "select post(jsonb_build_object('x-api-key', 'hunter2hunter2'))",
        "copy t to program 'API_TOKEN=hunter2 upload'",
        "-- it's reset each night\nalter role demo password 'hunter2'",
    ],
)
def test_a_secret_in_sql_is_found_and_not_shown(command):
    [secret] = secrets.in_sql(command)
    assert "hunter2" not in secret.called


@pytest.mark.parametrize(
    "command",
    [
        "update users set reset_token=null, password=old_password where api_key='' or kind in ('token', 'session')",
        "select post(jsonb_build_object('Authorization', 'Bearer ' || (select token from private.keys)))",
        """select post(('{"Authorization": "Bearer ' || (select token from private.keys) || '"}')::jsonb)""",
        "select dblink_exec(format('host=db password=%s', password), 'vacuum') from private.keys",
        "delete from events where kind = 'password' or kind = 'login'",
    ],
)
def test_sql_that_only_reads_a_secret_is_imported(command):
    assert secrets.in_sql(command) == []
