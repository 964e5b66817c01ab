"""Flows, limits, priorities and keys do what a model in plain Python expects. tests/support/model has the model."""

from random import Random

import pytest

from support.bookmarks import always_use_bookmarks, has_bookmark
from support.effort import SEED, effort
from support.model.flow_walk import FlowWalk
from support.model.trial import Disagreement

pytestmark = pytest.mark.timeout(900)


def take_walks(db, seed, count):
    walk = FlowWalk(db, Random(seed))
    for _ in range(count):
        walk.take(steps=100)
    return walk.seen


def test_the_engine_agrees_with_the_model_and_every_pass_ends(db):
    seen = take_walks(db, SEED, effort(6, 200))

    assert set(seen) >= {"schedule", "after", "requeue", "retry", "recovery", "refused", "deduplicated", "pruned"}
    assert set(seen) >= {"withdrawn", "resume", "snoozed", "waiting_for_children", "waiting_for_signal"}
    assert set(seen) >= {"waiting", "due", "running", "retrying", "disabled", "failed", "cancelled", "skipped"}


def test_a_bookmark_changes_nothing(db):
    always_use_bookmarks(db)

    take_walks(db, SEED + 1, effort(4, 200))

    assert has_bookmark(db)


# Each bug is an edit to the text of one function: (function, right text, wrong text).
BUGS = {
    "a pass has no links": ("_begin_pass", "where l.step_id = any(job_ids)", "where false"),
    "a step runs though its parent was replaced": ("_decide_step", "wake._lost_parent(node)", "null"),
    "a step starts before its parents": ("_check_parents_have_ended", "open_ids <> '{}'", "false"),
    "a withdrawn request is a failure": ("_moved_on", "node.skip_reason is null and", "false and"),
    "a limit has one place more": ("_room_in", "queue.max_running -", "queue.max_running + 1 -"),
    "passes overlap": ("_is_held", "wake._waits_for_steps(job) or", ""),
    "a key holds nothing": ("_is_held", "job.dedupe_key is not null", "false"),
    "a cancelled run is no failure": ("_ended_as", "in ('failed', 'cancelled')", "= 'failed'"),
    "a parent overlooks a failed child": ("_childrens_failure", "failed.children > 0", "false"),
    "a cancel leaves the children": ("_end_progress", "and p.awaits_children", "and false"),
    "a skipped one-off stays skipped": ("_reopen_followers", "s.outcome = 'skipped'", "false"),
}


@pytest.mark.parametrize("bug", list(BUGS)[: effort(3, None)])
def test_the_model_catches_a_planted_bug(db, bug):
    function, right, wrong = BUGS[bug]
    definition = db.value("select pg_get_functiondef(%s::regproc)", f"wake.{function}")
    assert definition.count(right) == 1, "the engine's text has changed, so plant this bug another way"
    db.execute(definition.replace(right, wrong))

    with pytest.raises(Disagreement, match=r"^(wake\.flow|wake\.due|the order of claims|whether it is refused)"):
        take_walks(db, seed=1, count=200)
