"""The overview's buttons that mend a whole cause."""

import psycopg

from pgwake.web import failure, templating, times, wording
from pgwake.web.visit import PANEL_TIMEOUT, Done, Visit

_MOST_AT_ONCE = 5000  # jobs that one press tries again

_RETRY = """
with waiting as materialized (
  select j.id from wake._causes() c, unnest(c.job_ids) listed (id) join wake.jobs j using (id)
  where c.problem = 'failing' and c.cause = %(cause)s and wake._slot_to_offer(j) is not null)
select outcome.*, (select count(*) from waiting) - cardinality(ids) as left_over
from (select array(select id from waiting order by id limit %(most)s)) chosen (ids), wake._retry_all(ids) outcome"""


def _refused(visit: Visit, error: psycopg.Error) -> Done:
    refusal = failure.refusal(error, visit.clock)
    return Done("/", "", [f"{templating.sentence(refusal.message)}. {refusal.hint}"])


def retry(visit: Visit) -> Done:
    """In turn, so that a flood of them does not hold up all other work."""
    visit.db.execute("select pg_catalog.set_config('statement_timeout', %(time)s, true)", time=f"{PANEL_TIMEOUT}s")
    outcome = visit.db.row(_RETRY, cause=visit.form.get("cause", ""), most=_MOST_AT_ONCE)
    warnings = []
    if outcome["refused"]:
        example = wording.message(outcome["refusal"], visit.clock)
        warnings.append(f"{times.counted(outcome['refused'], 'job')} could not be, such as {example}.")
    if outcome["left_over"]:
        warnings.append(f"Press the button again for the other {outcome['left_over']:,}.")
    if not outcome["retried"]:
        return Done("/", "", ["No job was tried again.", *warnings])
    return Done("/", f"{times.counted(outcome['retried'], 'job')} will be tried again, in turn.", warnings)


def resume_scheduler(visit: Visit) -> Done:
    try:
        with visit.db.attempt():
            visit.db.execute("update wake.settings set paused = false")
    except psycopg.Error as error:
        return _refused(visit, error)
    return Done("/", "The scheduler is resumed.")


def resume_queue(visit: Visit) -> Done:
    queue = visit.form.get("queue", "")
    try:
        with visit.db.attempt():
            edit = visit.db.execute("update wake.queues set paused = false where name = %(name)s", name=queue)
    except psycopg.Error as error:
        return _refused(visit, error)
    name = templating.shortened(queue, 100)
    return (
        Done("/", f"The queue {name} is resumed.") if edit.rowcount else Done("/", "", [f"There is no queue {name}."])
    )
