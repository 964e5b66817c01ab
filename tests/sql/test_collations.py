"""An argument of type name, or text with a collation of its own, keeps no lookup from its index."""

import pytest

from support.blocks import blocks

NAMED = "insert into wake.jobs (name, schedule, command) select 'job ' || n, '@yearly', 'select 1'"
ONE_OFFS = "insert into wake.jobs (name, command, next_due_at) select 'job ' || n, 'select 1', '2100-01-01'"
KEYED = "insert into wake.jobs (dedupe_key, command, next_due_at) select 'key ' || n, 'select 1', '2100-01-01'"
IN_QUEUES = "insert into wake.jobs (queue, command, next_due_at) select 'queue ' || n, 'select 1', '2100-01-01'"
RUNNERS = """insert into wake.runners (runner, last_scan_at, first_scan_at, _key, _gap, _gap_seen_at)
             select n, wake.now(), wake.now(), md5(n::text), '1 hour', wake.now()"""


@pytest.mark.parametrize(
    ("rows", "call"),
    [
        (KEYED, "wake.enqueue('select 1', dedupe_key => gen_random_uuid()::text)"),
        (KEYED, """wake.enqueue('select 1', '2100-01-01', dedupe_key => 'key 1' collate "POSIX")"""),
        (ONE_OFFS, "wake.enqueue('select 1', after => '{job 1}')"),
        (NAMED, "wake.schedule('step', command => 'select 1', after => '{job 1}')"),
        (NAMED, "wake.resume('job 1'::name::text)"),
        (IN_QUEUES, "wake.scan('test', 1, '{sql}', '{queue 1}')"),
        (RUNNERS, "wake.scan('test', 1)"),
    ],
)
def test_a_call_reads_no_more_beside_many_rows(db, clock, rows, call):
    def cost(first, last):
        db.execute(f"{rows} from generate_series({first}, {last}) n")
        db.execute("vacuum analyze")
        return blocks(db, f"select {call}")

    few = cost(1, 200)
    assert cost(201, 8000) < few + 35
