"""A signal races its gate's opening, its timeout and another signal. It is never lost, and never counts twice."""

from functools import partial

import pytest

from support.crowd import at_once
from support.effort import effort
from support.flows import drain

ROUNDS = effort(15, 500)


def flow(db):
    """A job that is running, a gate behind it, and a step behind that."""
    first = db.insert()
    gate = db.insert(kind="wake.gate", command=None, timeout="1 hour", after=[str(first.id)])
    last = db.insert(after=[str(gate.id)])
    [run] = db.scan()
    return run, gate, last


def signal(connection, gate):
    return connection.value("select wake.signal(%s)", gate.id)


@pytest.mark.parametrize("parent_ends_in_the_race", [False, True])
def test_a_signal_that_races_the_opening_counts_exactly_once(db, parent_ends_in_the_race):
    runner, one, other = db.connect(), db.connect(), db.connect()

    def open_it(run):
        runner.finish(run)
        return drain(runner)

    for _ in range(ROUNDS):
        run, gate, last = flow(db)
        if not parent_ends_in_the_race:
            db.finish(run)
        _, *counted = at_once(partial(open_it, run), partial(signal, one, gate), partial(signal, other, gate))
        drain(db)

        assert (sorted(counted), gate.events.count("signalled")) == ([False, True], 1)
        assert [run.status for run in gate.runs + last.runs] == ["succeeded"] * 2


def test_a_signal_that_races_the_timeout_says_which_of_them_won(db):
    """Each session has a clock of its own, so that the signal is in time and the scan is past the deadline."""
    db.execute(
        """create or replace function wake.now() returns timestamptz language sql volatile
           as $$ select clock_timestamp() + coalesce(current_setting('test.ahead', true), '0')::interval $$"""
    )
    late, person = db.connect(), db.connect()
    late.execute("set test.ahead = '2 hours'")
    for _ in range(ROUNDS):
        run, gate, last = flow(db)
        db.finish(run)
        db.scan()
        _, counted = at_once(partial(late.scan, 0), partial(signal, person, gate))
        drain(db)

        assert [run.status for run in gate.runs] == ["succeeded" if counted else "timed_out"]
        assert last.status == ("succeeded" if counted else "cancelled")
