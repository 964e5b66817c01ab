"""The optional schema cron."""

import psycopg
import pytest
from psycopg import errors

from pgwake.database import connection
from pgwake.install.migrate import migrate
from pgwake.install.script import script
from support.pg_cron import BACKWARDS, READ_ALIKE, READ_DIFFERENTLY, later_pg_cron_preloaded


def install(dsn, pg_cron=True):
    with connection.connect(dsn) as conn:
        migrate(conn, pg_cron=pg_cron)


@pytest.fixture(autouse=True)
def installer_may_create(db, installer):
    db.execute(f"grant create on database {db.conn.info.dbname} to {installer}")  # a template's grants are not copied


@pytest.fixture
def cron(db, installer):
    install(db.dsn_for(installer))


@pytest.fixture
def alice(cron, member):
    return member("write")


def schedule(db, name="nightly", when="0 3 * * *", command="select 1"):
    return db.value("select cron.schedule(job_name => %s, schedule => %s, command => %s)", name, when, command)


def test_a_scheduled_job_is_run_as_its_owner_and_shows_in_job_run_details(db, alice, clock, pgwake):
    job = schedule(alice, command="select current_user")
    clock.set("2027-01-05 03:00Z")

    pgwake.sweep()

    assert alice.rows("select jobid, username, command, status, end_time from cron.job_run_details") == [
        (job, alice.role, "select current_user", "succeeded", clock.now)
    ]


def test_a_failed_job_is_not_retried(db, alice, clock):
    alice.execute("select cron.schedule('0 3 * * *', 'select 1/0')")
    clock.set("2027-01-05 03:00Z")
    db.sweep(error="division by zero")
    clock.advance("1 hour")

    assert db.scan() == []
    assert alice.rows("select status, return_message from cron.job_run_details") == [
        ("failed", "ERROR:  division by zero\n")
    ]


def test_scheduling_a_name_again_keeps_its_id_and_its_active(alice):
    job = schedule(alice)
    alice.execute("select cron.alter_job(job_id => %s, active => false)", job)

    assert schedule(alice, when="0 4 * * *", command="select 2") == job
    assert alice.rows("select schedule, command, active from cron.job") == [("0 4 * * *", "select 2", False)]


def test_a_name_that_another_owner_holds_is_refused_even_to_a_superuser(db, alice, member):
    schedule(alice)
    for other in (member("write"), db):
        with pytest.raises(errors.UniqueViolation, match="another owner"):
            schedule(other, command="select 'mine'")
    assert db.rows("select owner, command from wake.jobs") == [(alice.role, "select 1")]


def test_jobs_of_other_kinds_and_one_offs_are_out_of_reach(alice):
    alice.insert(name="shell", kind="shell", schedule="@daily")
    alice.insert(name="once")

    for name in ("shell", "once"):
        with pytest.raises(errors.UniqueViolation):
            schedule(alice, name)
    assert alice.execute("delete from cron.job").rowcount == 0


@pytest.mark.parametrize("call", ["unschedule(404)", "unschedule('gone')", "alter_job(404, active => false)"])
def test_a_missing_job_raises(alice, call):
    with pytest.raises(errors.InternalError_, match="could not find valid entry for job"):
        alice.execute(f"select cron.{call}")


def test_another_database_is_refused_with_a_hint(alice):
    job = alice.value("select cron.schedule_in_database('a', '@daily', 'select 1', current_database())")
    for statement in (
        "select cron.schedule_in_database('b', '@daily', 'select 1', database => 'other')",
        f"select cron.alter_job({job}, database => 'other')",
        "update cron.job set database = 'other'",
    ):
        with pytest.raises(errors.FeatureNotSupported) as refusal:
            alice.execute(statement)
        assert "pgwake migrate --pg-cron" in refusal.value.diag.message_hint


def test_update_and_delete_on_cron_job_reach_the_job(db, alice, clock):
    schedule(alice)

    alice.execute("update cron.job set schedule = '0 9 * * *', jobname = 'morning', nodename = ''")
    assert db.rows("select name, next_due_at from wake.jobs") == [("morning", clock.now.replace(hour=9))]

    assert alice.execute("delete from cron.job").rowcount == 1
    assert db.rows("select event, actor from wake.events order by id") == [
        ("changed", alice.role),
        ("deleted", alice.role),
    ]


@pytest.mark.parametrize("change", ["schedule = null", "nodename = 'elsewhere'", "jobid = 9", "schedule = 'soon'"])
def test_an_update_that_cannot_be_honoured_is_refused_with_a_hint(alice, change):
    schedule(alice)
    with pytest.raises(psycopg.Error) as refusal:
        alice.execute(f"update cron.job set {change}")
    assert refusal.value.diag.message_hint


def test_a_writer_reaches_only_its_own_jobs_and_runs(db, alice, member, clock):
    job, bob = schedule(alice), member("write")
    clock.advance("1 day")
    db.sweep()

    for statement in ("update cron.job set active = false", "delete from cron.job", "delete from cron.job_run_details"):
        assert bob.execute(statement).rowcount == 0
    with pytest.raises(errors.InternalError_):
        bob.execute("select cron.unschedule(%s)", job)
    assert alice.execute("delete from cron.job_run_details").rowcount == 1
    assert db.rows("table wake.runs") == []


def test_seeing_every_job_gives_no_right_to_change_them(db, alice, member, clock):
    schedule(alice)
    clock.advance("1 day")
    db.sweep()
    auditor = member("write")
    db.execute(f"alter role {auditor.role} bypassrls")

    with pytest.raises(errors.InsufficientPrivilege):
        auditor.execute("update cron.job set command = 'select 2'")
    assert auditor.execute("delete from cron.job_run_details").rowcount == 0


def test_a_job_cannot_be_given_to_a_role_that_the_caller_is_not(alice, installer):
    job = schedule(alice)
    for statement in (
        f"select cron.schedule_in_database('b', '@daily', 'select 1', null, username => '{installer}')",
        f"select cron.alter_job({job}, username => '{installer}')",
        f"update cron.job set username = '{installer}'",
    ):
        with pytest.raises(errors.InsufficientPrivilege, match="owned by"):
            alice.execute(statement)


def test_deleting_runs_spares_a_live_one_and_a_result_that_its_job_still_waits_for(db, alice, clock):
    job = schedule(alice)
    clock.advance("1 day")
    [run] = db.scan()
    assert alice.execute("delete from cron.job_run_details").rowcount == 0

    with alice.conn.transaction():
        alice.execute("select from wake.jobs for update")
        db.finish(run)
    assert alice.execute("delete from cron.job_run_details").rowcount == 0

    assert db.scan() == []
    assert db.value("select last_succeeded_at is not null from wake.jobs where id = %s", job)


def test_levels_apply_whether_given_before_or_after_and_end_when_revoked(db, member, installer):
    writers, readers = [member("write")], [member("read")]
    install(db.dsn_for(installer))
    writers.append(member("run"))
    readers.append(member("read"))

    for writer in writers:
        schedule(writer, name=writer.role)
    for reader in readers:
        assert reader.value("select count(*) from cron.job") == 2
        for statement in ("select cron.schedule('@daily', 'select 1')", "delete from cron.job_run_details"):
            with pytest.raises(errors.InsufficientPrivilege):
                reader.execute(statement)
        db.execute("select wake.revoke_access(%s)", reader.role)
        with pytest.raises(errors.InsufficientPrivilege):
            reader.execute("table cron.job")


def test_schedules_keep_the_meaning_that_pg_cron_gives_them(alice):
    for written, meant in (READ_DIFFERENTLY | {same: same for same in READ_ALIKE}).items():
        alice.notices.clear()
        schedule(alice, when=written)
        assert (alice.value("select schedule from cron.job"), len(alice.notices)) == (meant, written != meant)
    for written in BACKWARDS:
        with pytest.raises(errors.InvalidParameterValue, match="backwards"):
            alice.execute("update cron.job set schedule = %s", written)


def test_the_setting_cron_timezone_gives_new_jobs_their_zone(alice):
    alice.execute("set cron.timezone = 'Asia/Tokyo'")
    schedule(alice)
    alice.execute("reset cron.timezone")
    schedule(alice)
    schedule(alice, "other")
    assert alice.column("select timezone from wake.jobs order by id") == ["Asia/Tokyo", "UTC"]


def test_a_role_that_may_not_read_pg_crons_settings_can_schedule_and_is_told_what_was_assumed():
    with later_pg_cron_preloaded(**{"cron.timezone": "Asia/Tokyo", "cron.match_dom_and_dow": "on"}) as db:
        db.execute(script(pg_cron=True))
        db.execute("create role alice; select wake.grant_access('alice', 'write')")
        db.notices.clear()
        schedule(db, "superuser")
        assert db.notices == []

        db.execute("set role alice")
        schedule(db, "alice", when="0 0 1-7 * 1")

        assert db.column("select timezone from wake.jobs order by id") == ["Asia/Tokyo", "UTC"]
        zone, days = db.notices
        assert "may not read cron.timezone, so a new job gets the time zone UTC" in zone
        assert "may not read cron.match_dom_and_dow" in days


def test_a_schedule_whose_day_fields_must_both_match_is_refused_rather_than_run_too_often(alice):
    schedule(alice, when="0 0 1-7 * 1")
    alice.execute("set cron.match_dom_and_dow = on")
    for unaffected in ("0 0 1-7 * *", "0 0 */2 * 1", "@weekly", "every 1 hour 30 minutes"):
        schedule(alice, when=unaffected)

    with pytest.raises(errors.InvalidParameterValue, match="both day fields"):
        schedule(alice, when="0 0 1-7 * 1")


def test_a_purge_that_needs_a_table_gets_a_warning_when_it_is_scheduled(alice):
    job = schedule(alice, command="delete from cron.job_run_details where runid < 100")
    assert alice.notices == []

    schedule(alice, command="TRUNCATE cron.job_run_details")
    alice.execute("select cron.alter_job(%s, command => 'delete from cron.job_run_details where ctid = $1')", job)

    assert ["Delete by runid" in notice for notice in alice.notices] == [True, True]


def test_a_purge_in_batches_that_skips_locked_rows_works(db, alice, clock):
    schedule(alice)
    for _ in range(3):
        clock.advance("1 day")
        db.sweep()
    batch = "select runid from cron.job_run_details order by runid limit 2 for update skip locked"

    assert alice.execute(f"delete from cron.job_run_details where runid in ({batch})").rowcount == 2
    assert db.value("select count(*) from wake.runs") == 1


def test_a_job_that_makes_itself_inactive_still_succeeds(db, alice, clock, pgwake):
    schedule(alice, command="select cron.alter_job(jobid, active => false) from cron.job")
    clock.advance("1 day")

    pgwake.sweep()

    assert alice.rows("select active, status from cron.job join cron.job_run_details using (jobid)") == [
        (False, "succeeded")
    ]


def test_the_installers_view_shows_a_writer_every_job_but_gives_it_no_other_job_to_change(db, alice, member, installer):
    schedule(alice)
    bob = member("write")
    db.execute(f"grant {alice.role} to {bob.role}; create schema dashboard authorization {installer}")
    db.connect(installer).execute(
        "create view dashboard.jobs as table cron.job;"
        "grant usage on schema dashboard to public; grant select on dashboard.jobs to public"
    )

    with bob.conn.transaction():
        assert bob.value("select count(*) from dashboard.jobs") == 1
        assert bob.execute("delete from cron.job").rowcount == 0
    assert bob.value("select count(*) from cron.job") == 0


def test_a_narrow_view_does_not_open_the_rest_of_cron_job_to_a_role_without_access(db, alice, role):
    schedule(alice)
    guest = role()
    db.execute(f"""
        create view public.how_many as select count(*) from cron.job;
        create view public.alices as table cron.job;
        alter view public.alices owner to {alice.role};
        grant select on public.how_many, public.alices, cron.job to {guest};
        grant usage on schema cron to {guest}""")
    session = db.connect(guest)

    with session.conn.transaction():
        session.execute("table public.how_many")
        assert session.rows("table cron.job") == []
    db.execute(f"revoke select on cron.job from {guest}")
    with session.conn.transaction():
        assert session.value("table public.how_many") == 1
        assert session.rows("table public.alices") == []


def test_a_plain_migrate_reloads_schema_cron_and_never_adds_it(db):
    install(db.dsn, pg_cron=False)
    assert db.value("select to_regnamespace('cron')") is None

    install(db.dsn)
    db.execute("drop view cron.job")
    install(db.dsn, pg_cron=False)
    assert db.rows("table cron.job") == []


def test_someone_elses_schema_cron_is_left_alone(db, member):
    db.execute("create schema cron; create view cron.job as select 'theirs'")

    with pytest.raises(errors.DuplicateSchema, match="not pgwake's"):
        install(db.dsn)
    install(db.dsn, pg_cron=False)

    assert not db.value("select has_schema_privilege(%s, 'cron', 'usage')", member("write").role)
    assert db.value("table cron.job") == "theirs"
