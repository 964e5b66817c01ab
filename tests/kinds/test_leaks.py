"""What every reader sees of a run holds neither a secret nor a row of a table that is closed to it."""

import html
import json
from urllib.parse import quote, quote_plus

import psycopg
import pytest

import pgwake as library
from pgwake import masking
from pgwake.kinds import handler_registry

SECRET = "sk/live+9 Zé=&'"
TABLES = """
create table staff (email text unique, pay int not null check (pay > 0), boss text references staff (email));
create view well_paid as select * from staff where pay > 100 with check option;
create table parts (email text) partition by list (email);
insert into staff values ('hidden@example.com', 1)"""
VIOLATIONS = [
    "update staff set pay = null",
    "update staff set pay = -pay",
    "insert into staff select email, 2 from staff",
    "update staff set boss = email || E'\\nCONTEXT: hidden'",
    "insert into well_paid select email || '.uk', 2 from staff",
    "insert into parts select email from staff",
]


@pytest.mark.parametrize("way", ["runner", "wake.work", "handler"])
def test_an_error_does_not_quote_the_row_that_broke_a_constraint(db, monkeypatch, way):
    def through_a_library(run):
        with psycopg.connect(db.dsn) as conn:
            try:
                conn.execute(run.command)
            except psycopg.Error as error:
                raise RuntimeError(f"could not save: {error}") from error

    monkeypatch.setattr(handler_registry, "registered", {"save": through_a_library})
    db.execute(TABLES)
    explained = "do $$ begin raise 'no' using detail = 'the ledger is open'; end $$"
    jobs = [db.insert(kind="save" if way == "handler" else "sql", command=each) for each in [*VIOLATIONS, explained]]
    db.execute("call wake.work()") if way == "wake.work" else library.run_once(db.dsn)

    assert [job.last_error for job in jobs if "hidden" in job.last_error] == []
    assert 'violates check constraint "staff_pay_check"' in jobs[1].last_error
    assert "the ledger is open" in jobs[-1].last_error


def test_an_error_does_not_quote_the_line_that_copy_was_reading(db):
    db.execute(TABLES)
    job = db.insert(command="""copy staff from program 'printf "%s%s,0,\\n" hid den' (format csv)""")
    library.run_once(db.dsn)

    assert job.last_error.endswith("CONTEXT: COPY staff, line 1")


@pytest.mark.parametrize(
    "escape",
    [
        str,
        lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
        lambda text: json.dumps(json.dumps(text).replace("/", "\\/"))[3:-3],
        lambda text: "".join(f"\\u{ord(char):04X}" for char in text),
        lambda text: quote(text, safe=""),
        lambda text: quote(quote(text, safe=""), safe=""),
        quote_plus,
        html.escape,
        lambda text: html.escape(text).replace("/", "&#x2F;").replace("+", "&#43;"),
    ],
)
def test_a_secret_is_found_however_a_server_has_escaped_it(escape):
    assert masking.in_any_escaping(SECRET).sub("*", f"<{escape(SECRET)}> sk/live") == "<*> sk/live"


@pytest.mark.parametrize(
    ("secret", "line", "masked"),
    [
        ("hunter2", "cannot open hunter2.txt", "cannot open ***.txt"),
        ("app", 'password authentication failed for user "app"', 'password authentication failed for user "app"'),
        ("password", "password authentication failed", "password authentication failed"),
        ("e", "division by zero", "division by zero"),
        ("shop_user1", 'role "shop_user1" is busy', 'role "shop_user1" is busy'),
        ("swordfish", "the password is swordfish", "the password is ***"),
        ("1234", '{"token": "1234"} at line 1234', '{"token": "***"} at line 1234'),
    ],
)
def test_a_trivial_password_is_masked_only_where_the_gap_does_not_give_it_away(secret, line, masked):
    assert masking.mask(line, [secret], names=["shop_user1"]) == masked


def test_a_password_that_is_an_owners_name_leaves_no_gap_in_the_log_or_the_problems(db, pgwake, role):
    owner = role(options="nologin")
    db.execute("select wake.grant_access(%s, 'write')", owner)
    db.insert(owner=owner, schedule="@yearly")

    log = pgwake.sweep(env={"PGPASSWORD": owner})

    assert "login_failed" in log
    assert "***" not in log + db.value("select error from wake._failed_logins")
