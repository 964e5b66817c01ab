"""The engine does what a model in plain Python expects, step by step. tests/support/model has the model."""

from random import Random

import pytest

from support.bookmarks import always_use_bookmarks, has_bookmark
from support.effort import SEED, effort
from support.model.edits import EDITS
from support.model.stories import SITUATIONS, Walk, every_edit_in_every_state, runs_are_handed_back, sql_jobs_commit
from support.model.trial import Disagreement, Trial


def random_walks(trial, random):
    for _ in range(effort(20, 600)):
        Walk(trial, random).take(steps=80)


def play(db, story):
    trial = Trial(db)
    story(trial, Random(SEED))
    trial.start_again()  # which counts the last runs too
    return trial


def test_every_edit_does_what_the_manual_says_in_every_state(db):
    trial = play(db, every_edit_in_every_state)

    wanted = {(schedule is not None, state, edit) for schedule, state in SITUATIONS for edit in EDITS}
    assert wanted - trial.tried == set()


def test_a_sql_job_commits_exactly_when_its_success_is_recorded(db):
    trial = play(db, sql_jobs_commit)

    assert {status for _, status in trial.endings} >= {"succeeded", "cancelled", "lost"}


def test_only_the_first_three_hand_backs_are_free(db):
    trial = play(db, runs_are_handed_back)

    assert trial.endings["recovery", "lost"] > 30


@pytest.mark.timeout(900)
def test_the_engine_agrees_with_the_model_after_every_random_step(db):
    trial = play(db, random_walks)

    assert {cause for cause, _ in trial.endings} == {"schedule", "requeue", "retry", "recovery", "resume"}
    assert {status for _, status in trial.endings} >= {
        "succeeded",
        "failed",
        "cancelled",
        "lost",
        "snoozed",
        "continued",
    }


@pytest.mark.timeout(900)
def test_a_bookmark_changes_nothing(db):
    always_use_bookmarks(db)

    play(db, random_walks)

    assert has_bookmark(db)


# Each bug is an edit to the text of one function: (function, right text, wrong text).
# Beside it stand a story that passes above, and the first thing in it that must then go wrong.
BUGS = {
    "a success forgets a new time": (
        ("_runs_again", " OR (job)._again OR ", " OR "),
        (sql_jobs_commit, "status of job"),
    ),
    "a success forgets a request": (
        ("_runs_again", " OR ((job).execute_at IS NOT NULL)", ""),
        (sql_jobs_commit, "status of job"),
    ),
    "a cancel overrules a success": (
        ("_ending", "(run_status = 'succeeded'::text)", "(run_status = 'succeeded' and job._phase <> 'stopping')"),
        (sql_jobs_commit, "status of job"),
    ),
    "a deleted job may succeed": (
        ("_was_cancelled", "then false end", "then false else false end"),
        (sql_jobs_commit, "whether the job's transaction commits"),
    ),
    "a commit is dated by its report": (
        ("_record_runs", "coalesce((report).finished_at, moment)", "moment"),
        (sql_jobs_commit, "finished_at of run"),
    ),
    "a run that is over may commit": (
        ("_succeed", "raise exception", "raise notice"),
        (sql_jobs_commit, "whether the job's transaction commits"),
    ),
    "a report overrules a commit": (
        ("_end_runs", "report.status <> 'succeeded'", "false"),
        (sql_jobs_commit, "status of run"),
    ),
    "four hand-backs are free": (
        ("_free_hand_backs", "RETURN 3", "RETURN 4"),
        (runs_are_handed_back, "retries of job"),
    ),
    "work that may have had effects is repeated": (
        ("_after_failure", "job.max_retries = 0", "false"),
        (runs_are_handed_back, "status of job"),
    ),
    "the first lane has no precedence": (
        ("_ready", "ORDER BY job.rank, ", "ORDER BY "),
        (runs_are_handed_back, "the order of claims"),
    ),
    "a recovery has no execute_at": (
        ("_settle_failures", "then decision.retry_at end", "then null::timestamptz end"),
        (runs_are_handed_back, "execute_at of job"),
    ),
    "a new time is lost during a run": (
        ("_edit_one_off", "job._again := true;", "null;"),
        (every_edit_in_every_state, "next_due_at of job"),
    ),
    "a requeue forgets the slot that failed": (
        ("_kept_slot", "else wake._unfinished_slot(job)", ""),
        (every_edit_in_every_state, "(the claim|the key) of job"),
    ),
    "a withdrawn request runs a finished one-off": (
        ("_withdrawn", "coalesce(request.status, job.status)", "job.status"),
        (every_edit_in_every_state, "status of job"),
    ),
    "a slot vanishes in silence": (
        ("_note_dropped_slot", "old.kind <> 'wake.alert'", "false"),
        (every_edit_in_every_state, "events"),
    ),
    "other work has the same key": (
        ("_forget_keys", "job._key is not null", "false"),
        (every_edit_in_every_state, "the key of job"),
    ),
    "a cancel loses a continuation that has committed": (
        ("_has_effects", "{succeeded,continued}", "{succeeded}"),
        (sql_jobs_commit, "what wake.finish returns"),
    ),
    "a continuation repeats its key": (
        ("_settle_long_run", "job._key := null;", ""),
        (sql_jobs_commit, "the key of job"),
    ),
    "nothing is adopted": (
        ("_adopt", "job_ids = '{}'", "true"),
        (random_walks, "next_due_at of job"),
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_the_model_catches_a_planted_bug(db, bug):
    (function, right, wrong), (story, symptom) = BUGS[bug]
    definition = db.value("select pg_get_functiondef(%s::regproc)", f"wake.{function}")
    assert definition.count(right) == 1, "the engine's text has changed, so plant this bug another way"
    db.execute(definition.replace(right, wrong))

    with pytest.raises(Disagreement, match=f"^{symptom}"):
        play(db, story)
