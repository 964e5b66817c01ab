"""wake.sync with jobs that follow each other."""

import random

from support.flows import drain, problems, states, step
from support.syncing import actions, everything, job, refusal, sync

ETL = [job("report", after=["orders", "users"]), job("users", after=["etl"]), job("orders", after=["etl"]), job("etl")]


def a_pass(db, root):
    db.execute("select wake.requeue(%s)", root)
    return drain(db)


def test_a_flow_is_written_in_any_order_and_removed_as_a_whole(db, clock):
    sync(db, *ETL)
    first, *middle, last = a_pass(db, "etl")
    assert (first, sorted(middle), last) == ("etl", ["orders", "users"], "report")

    db.execute("select wake.requeue('etl')")
    db.sweep()
    live = db.scan()
    assert set(actions(sync(db)).values()) == {"removed"}
    for run in live:
        db.finish(run, "stopped")

    assert (drain(db), problems(db), db.rows("table wake.jobs"), db.rows("table wake._flow_jobs")) == ([], [], [], [])


def test_a_pass_goes_on_through_a_repeat_and_through_renames(db, clock):
    sync(db, *ETL)
    step(db, "outsider", "orders")
    db.execute("select wake.requeue('etl')")
    db.sweep()
    before = everything(db)
    sync(db, *ETL)
    assert everything(db) == before

    rows = sync(
        db,
        job("report", after=["sales", "users"]),
        job("users", after=["load"]),
        job("sales", was="orders", after=["load"]),
        job("load", was="etl"),
    )

    assert actions(rows) == {"report": "unchanged", "users": "unchanged", "sales": "renamed", "load": "renamed"}
    assert sorted(drain(db)) == ["outsider", "report", "sales", "users"]
    assert set(states(db, "load").values()) == {"succeeded"}


def test_a_root_and_its_step_can_change_places(db, clock):
    sync(db, job("a"), job("b", after=["a"]))
    assert a_pass(db, "a") == ["a", "b"]

    assert sync(db, job("a", after=["b"]), job("b")) == [(name, "changed", "after, schedule") for name in "ab"]

    clock.advance("1 day")
    assert drain(db) == ["b", "a"]


def test_a_broken_flow_is_refused_by_the_call_itself(db, clock):
    sync(db, *ETL)
    db.insert(name="once")
    step(db, "outsider", "report")

    for jobs, words in [
        (ETL[:3], '"etl" cannot be deleted, since step "users" follows it'),
        ([*ETL[:3], job("load", was="etl")], '"etl", which does not exist'),
        (ETL[1:], '"report" cannot be deleted, since step "outsider" follows it'),
        ([*ETL[:3], job("etl", after=["report"])], "wait for each other"),
        ([*ETL, job("other"), job("both", after=["etl", "other"])], 'step "both" would have two roots'),
        ([*ETL, job("late", after=["once"])], 'step "late" cannot follow "once"'),
    ]:
        message = refusal(db, *jobs)
        assert words in message and "after" in message


def random_list(chance, known):
    """Some flows, in a random order. A new name may take over a known one that has been left out."""
    names = chance.sample("abcdefgh", chance.randint(0, 6))
    spare = sorted(set(known) - set(names))
    jobs, flows = [], []
    for name in names:
        keys = {"was": spare.pop()} if spare and name not in known and chance.random() < 0.5 else {}
        if not flows or chance.random() < 0.25:
            flows.append([])
        else:
            keys["after"] = chance.sample(flows[-1], chance.randint(1, min(2, len(flows[-1]))))
        flows[-1].append(name)
        jobs.append(job(name, **keys))
    chance.shuffle(jobs)
    return jobs


def test_any_list_can_follow_any_other_even_during_a_pass(db, clock):
    chance, ids = random.Random(1), {}
    for _ in range(20):
        jobs = random_list(chance, ids)
        clock.advance("1 day")
        for _ in range(chance.randint(0, 2)):
            db.sweep()
        live = db.scan(chance.randint(0, 2))

        assert sync(db, *jobs, dry_run=True) == sync(db, *jobs)

        old_ids, ids = ids, dict(db.rows("select name, id from wake.jobs"))
        assert ids.keys() == {each["name"] for each in jobs}
        for each in jobs:
            assert old_ids.get(each.get("was", each["name"])) in (None, ids[each["name"]])
        for run in live:
            db.finish(run)
        drain(db)
        clock.advance("1 day")
        order = drain(db)
        assert sorted(order) == sorted(ids), jobs
        assert all(order.index(parent) < order.index(each["name"]) for each in jobs for parent in each.get("after", []))
        assert problems(db) == []
