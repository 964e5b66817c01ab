import json

import pytest


@pytest.fixture
def gate(db, clock):
    return db.insert(name="approve", kind="wake.gate", command=None, timeout="1 hour")


def test_the_first_signal_counts_and_a_second_exits_with_one(db, gate, command):
    status, out, _ = command("signal", "approve", "--result", '{"version": 7}', "--scheduled-for", "2027-01-04 08:00Z")
    assert (status, db.value("select wake.result('approve')")) == (0, {"version": 7})
    assert out.startswith('Signalled. Job "approve" is finished: it succeeded')

    status, out, _ = command("signal", str(gate.id), "--json")
    assert (status, json.loads(out)["counted"]) == (1, False)


def test_an_error_rejects(gate, command):
    assert command("signal", "approve", "--error", "too dear")[0] == 0
    assert (gate.status, gate.last_error) == ("failed", "too dear")


def test_a_result_that_is_not_json_is_refused_and_the_gate_stays_open(db, gate, command):
    db.scan()
    status, _, complaint = command("signal", "approve", "--result", "yes")

    assert status == 1 and "json" in complaint
    assert "waiting_for_signal" in command("status")[1]
