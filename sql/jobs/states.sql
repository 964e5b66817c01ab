-- A job's states, and the hidden columns that hold them. docs/states.md draws every transition.
--
-- An occurrence is one slot or one request, with all its attempts. A job has one open occurrence at most. The claim
-- opens it. It is closed when engine/settle.sql finds it over, or when a user's edit drops it.
--
--   _phase          where it stands. NULL if none is open. The constraint columns_fit_the_phase says what goes with it
--                     running      an attempt is under way
--                     stopping     a user has told that attempt to stop
--                     retrying     it waits for another attempt, in the second lane
--                     recovering   the same, in the first lane
--                     requeued     a user has asked for it again, so its attempts start afresh
--                     snoozed      its last run has asked for another later. For a gate: it is open
--                     continued    its last run has saved a checkpoint to go on from
--                     spawned      it waits for its children
--                     in_pass      it is a root's. Its own work is over, but its steps are not
--   _cause          why it was opened: schedule, requeue, after, backfill, or retry if it takes up earlier work.
--                   It stays until the next one is opened
--   _occurrence     its scheduled_for
--   _key            its idempotency key, and _keys_drawn counts the job's keys. See jobs/occurrences.sql
--   _run_id         its attempt that is under way
--   _retry_at       when its next run is due. For a recovery, when the run was found lost. For a parent, infinity
--   _hand_backs     how often runners have handed it back
--   _again          the job was given a new time meanwhile. A one-off will have another occurrence then
--
--   _request        the run that a user has asked for, and what that has replaced. See jobs/requests.sql
--   _backfill_left  how many slots of the job's backfill have yet to end
--   _is_long        the job has done long work at some time, so it may have rows in wake._progress
--   _needs_runner   wake.work has tried the command, and cannot run it
--   _written_in     belongs to engine/bookmark.sql
--
--   _flow           'recurring' or 'one-off', if the job is in a flow
--   _declared_flow  which of those it must be, if wake.schedule or wake.enqueue has given the step its parents
--   _linked_as      a hash of the value of "after" for which the step has been linked to its parents
--
--   _schedule_error why the schedule does not parse
--   _delay          how long after next_due_at the job's spread starts it
--   _passed_over    the first slot before next_due_at that a blackout or ends_at keeps from running
--   _skips_at       when a scan is next to record that a blackout has blocked a slot
--   _ended_for      the ends_at, or else infinity, for which the job was found to have no slots left
--
-- The public column execute_at shows when the job takes its place in the first lane. That is the time of its request
-- or of its recovery, whichever is earlier.

create or replace function wake._is_finished(status text) returns boolean
language sql immutable parallel safe
return status <> 'pending' and status <> 'running';

-- True of every enabled job that has not finished. Each alternative is the condition of an index, so a query that adds
-- this test need not read the finished jobs.
create or replace function wake._is_in_play(job wake.jobs) returns boolean
language sql immutable parallel safe
return (job.enabled and job.status = 'pending' and job._run_id is null)
    or job.status = 'running' or job._run_id is not null;

-- Whether a job comes round again after a run: it has a schedule, or is a step of a job that has.
create or replace function wake._recurs(job wake.jobs) returns boolean
language sql immutable parallel safe
return job.schedule is not null or job._flow is not distinct from 'recurring';

-- Whether a job's dates or calendars leave it no more slots.
create or replace function wake._has_ended(job wake.jobs) returns boolean
language sql immutable parallel safe
return (job.next_due_at is null and job._ended_for = coalesce(job.ends_at, 'infinity')) is true;

-- Whether it has ended, and no request, retry or backfill is left to run either.
create or replace function wake._is_at_rest(job wake.jobs) returns boolean
language sql immutable parallel safe
return wake._has_ended(job) and job.schedule <> '@manual'
   and num_nonnulls(job.execute_at, job._retry_at, nullif(job._backfill_left, 0)) = 0;

-- Whether a job must have a next_due_at while it is pending. A step, a manual job or one that has ended need not.
create or replace function wake._needs_a_time(job wake.jobs) returns boolean
language sql immutable parallel safe
return job.after is null and job.schedule is distinct from '@manual' and not wake._has_ended(job);

-- When the run for next_due_at is to start. Adding in UTC is immutable, as the second lane's index needs.
create or replace function wake._slot_start(job wake.jobs) returns timestamptz
language sql immutable parallel safe
return case when job._delay is null then job.next_due_at
            else (job.next_due_at at time zone 'UTC' + job._delay) at time zone 'UTC' end;

-- The state that docs/states.md shows. It goes by the status first, since a user may write that past the triggers.
create or replace function wake._state(job wake.jobs) returns text
language sql immutable parallel safe
return case when job._phase in ('running', 'stopping') then job._phase
            when job.status = 'running' then 'running'
            when job.status <> 'pending' then 'finished'
            when job._phase in ('retrying', 'recovering') then job._phase
            when job._phase in ('snoozed', 'continued', 'spawned') then 'resuming'
            else 'waiting' end;

create or replace function wake._is_running(job wake.jobs) returns boolean
language sql immutable parallel safe
return job.status = 'running' or job._run_id is not null;

create or replace function wake._is_root(job wake.jobs) returns boolean
language sql immutable parallel safe
return job._flow is not distinct from 'recurring' and job.after is null;

create or replace function wake._waits_for_steps(job wake.jobs) returns boolean
language sql immutable parallel safe
return job._phase is not distinct from 'in_pass';

-- Whether a step's rows in wake._flow_links are those that its column "after" asks for.
create or replace function wake._is_linked(job wake.jobs) returns boolean
language sql immutable parallel safe
return job.after is null or job._linked_as is not distinct from hash_array(job.after);

-- The time of the job's request, or NULL. A write that bypasses the triggers sets only execute_at, so that column is
-- believed whenever no recovery could be showing in it.
create or replace function wake._requested_for(job wake.jobs) returns timestamptz
language sql immutable parallel safe
return case when job._phase = 'recovering' then (job._request).at else job.execute_at end;

-- How many of an occurrence's hand-backs spend no retry.
create or replace function wake._free_hand_backs() returns int
language sql immutable parallel safe
return 3;

-- The number of the open occurrence's attempt, counting from 1.
create or replace function wake._attempt(job wake.jobs) returns int
language sql immutable parallel safe
return least(job.retries, 1000000) + least(greatest(job._hand_backs, 0), wake._free_hand_backs()) + 1;

-- Jobs that need a time, and steps that need linking. The condition is that of the index jobs_unscheduled.
create or replace view wake._unscheduled as
select j.id, j.created_at, wake._aside_until(j.id) as aside_until, j.after is not null as is_step, j.xmin as version
from wake.jobs j
where case when j.after is not null then j._linked_as is distinct from hash_array(j.after)
           else isfinite(j.next_due_at) is not true and j.enabled and (j.status = 'pending' or j.status = 'running')
                and j.schedule is distinct from '@manual'
                and (j.next_due_at is null and j._ended_for = coalesce(j.ends_at, 'infinity')) is not true end;
