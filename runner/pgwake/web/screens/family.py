"""A job's flow and its children, for its page. Of many, those that most need a look are listed."""

from pgwake.web import graph
from pgwake.web.database import Row, Session

_MOST_DRAWN = 60  # jobs of a flow
_MOST_LISTED = 15

# A step that runs only after a failure is meant to be skipped.
_FLOW = """
with jobs as materialized (select * from wake.flow(%(id)s::bigint) with ordinality),
states as (select state, count(*) as jobs from jobs group by 1),
size as (select sum(jobs) as jobs, sum(jobs) <= %(most)s as is_drawn from states)
select size.jobs as size, size.is_drawn, (select json_agg(states order by state) from states) as states,
       (select count(*) from jobs, lateral (select j from wake.jobs j where j.id = job_id offset 0) found
        where state = 'failed' and wake._slot_to_offer(found.j) is not null) as retriable,
       (select json_agg(shown) from (
          select job_id, name, case when size.is_drawn then after end as after, state, started_at,
                 date_part('epoch', finished_at) - date_part('epoch', started_at) as duration,
                 state = 'skipped' and (select run_when = 'failed' from wake.jobs where id = job_id) as was_not_needed
          from jobs
          order by case when not size.is_drawn
                        then array_position('{failed,cancelled,retrying,running,skipped}', state) end, ordinality
          limit case when size.is_drawn then %(most)s else %(listed)s end) shown) as jobs
from size"""

_CHILDREN = """
with children as materialized (
  select c.job_id, c.status, split_part(left(c.error, 200), E'\\n', 1) as error
  from wake.jobs j, wake.children(j.id) c where j.id = %(id)s)
select (select count(*) from children) as size,
       array(select row_to_json(s) from (select status, count(*) as jobs from children group by 1 order by 1) s)
         as states,
       array(select row_to_json(c) from (
         select children.*, (select left(command, 200) from wake.jobs where id = job_id) as command from children
         order by array_position('{failed,cancelled,running,pending}', status), job_id limit %(listed)s) c) as jobs"""


def flow(db: Session, job_id: int) -> Row:
    found = db.row(_FLOW, id=job_id, most=_MOST_DRAWN, listed=_MOST_LISTED)
    return found | {"graph": graph.lay_out(found["jobs"]) if found["is_drawn"] else None}


def children(db: Session, job_id: int) -> Row:
    return db.row(_CHILDREN, id=job_id, listed=_MOST_LISTED)
