"""pause, resume, cancel and requeue, and the forms that JOB can take."""

import json

import pytest


def test_pause_and_resume_say_whether_they_changed_anything(command, report):
    assert command("pause", "report")[1].startswith('Paused. Job "report"')
    assert not report.enabled
    assert command("pause", "report")[1].startswith("Nothing changed. ")
    assert command("resume", "report")[1].startswith('Resumed. Job "report" is not due yet')
    assert report.enabled
    assert json.loads(command("resume", "1", "--json")[1])["changed"] is False


def test_cancel_stops_a_run_and_says_when_there_is_none(db, clock, command, report):
    clock.advance("1 s")
    assert command("cancel", "report")[1].startswith("Nothing changed. ")
    command("requeue", "report")
    [run] = db.scan()

    assert command("cancel", "report")[1].startswith("Cancelled. ")
    db.finish(run, error="stopped by the runner")
    assert report.runs[-1].status == "cancelled"


def test_requeue_of_a_failing_job_does_not_advise_a_requeue(db, clock, command):
    db.insert(name="report", schedule="@daily", next_due_at=clock.now, max_retries=0)
    db.sweep(error="disk full")
    assert "wake.retry" in command("why", "report")[1]

    assert "wake.retry" not in command("requeue", "report")[1]


def test_notices_are_shown_apart_from_the_json(db, command, report):
    assert command("requeue", "report")[2] == ""
    db.execute("update wake.settings set paused = true")

    _, out, err = command("requeue", "report", "--json")

    assert json.loads(out)["job_id"] == 1
    assert err.startswith('notice: job "report" is requeued, but the scheduler is paused. To go on: ')


def test_a_users_broken_trigger_gives_one_line_that_names_the_real_cause(db, command, report):
    assert command("pause", "report")[0] == 0
    db.execute("""
        create function audit() returns trigger language plpgsql
          as $$ begin raise notice 'audited'; insert into public.gone values (1); return new; end $$;
        create trigger audit after update on wake.jobs for each row execute function audit()""")

    assert command("resume", "report") == (1, "", 'pgwake: relation "public.gone" does not exist')


@pytest.mark.parametrize("job_id", [-5, -(2**63), 2**63 - 1])
def test_any_id_names_a_job_even_after_it_is_deleted(db, clock, command, job_id):
    db.insert(id=job_id)
    db.sweep()

    for name in ("requeue", "pause", "resume", "cancel"):
        assert json.loads(command(name, str(job_id), "--json")[1])["job_id"] == job_id
    db.execute("delete from wake.jobs")
    assert json.loads(command("why", "--json", "--", str(job_id))[1])["job_id"] == job_id
    assert [run["job_id"] for run in json.loads(command("runs", "-n", "5", str(job_id), "--json")[1])] == [job_id]
