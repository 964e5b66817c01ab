-- A job's states, and the hidden columns that hold them. docs/states.md draws every transition.
--
-- An occurrence is one slot or one request, with all its attempts. A job has one open occurrence at most. The claim
-- opens it. It is closed when engine/settle.sql finds it over, or when a user's edit drops it.
--
--   _occurrence     the open occurrence's scheduled_for
--   _run_id         its attempt that is under way
--   _cancelled      a user has told that attempt to stop
--   _retry_at       when its next attempt is due, while it waits for one. For a recovery, when the run was found lost
--   _recovering     that next attempt is a recovery, and so goes in the first lane
--   _hand_backs     how often runners have handed it back
--   _again          a one-off was given a new time meanwhile, and will have another occurrence then
--
--   _held_requeue   the time for which a user has requested a run, until a claim spends the request
--   _schedule_error why the schedule does not parse
--   _needs_runner   wake.work has tried the command, and cannot run it
--   _written_in     belongs to engine/bookmark.sql
--
--   _flow           'recurring' or 'one-off', if the job is in a flow
--   _declared_flow  which of those wake.schedule or wake.enqueue has asked for, until the step is linked
--   _linked_as      a hash of the value of "after" for which the step has been linked to its parents
--   _pass_at        the scheduled_for of the pass in which a recurring step was last made due. An alert's delivery
--                   has its message's scheduled_for here
--   _held_by_pass   a root's own occurrence is over, but its pass is not, so it may not start again yet
--
--   _delay          how long after next_due_at the job's spread starts it
--   _passed_over    the first slot before next_due_at that a blackout or ends_at keeps from running
--   _skips_at       when a scan is next to record that a blackout has blocked a slot
--   _ended_for      the ends_at, or else infinity, for which the job was found to have no slots left
--
--   _backfill       always NULL when stored. wake.backfill writes its range here, for the triggers to act on
--   _backfill_left  how many slots of its backfill have yet to start
--   _in_backfill    its latest occurrence, open or not, is one of those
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

create or replace function wake._state(job wake.jobs) returns text
language sql immutable parallel safe
return case when job._run_id is not null or job.status = 'running'
              then case when job._cancelled then 'stopping' else 'running' end
            when job.status <> 'pending' then 'finished'
            when job._recovering then 'recovering'
            when job._retry_at is not null then 'retrying'
            else 'waiting' end;

-- The time of the job's request, or NULL. A write that bypasses the triggers sets only execute_at, so that column is
-- believed whenever no recovery could be showing in it.
create or replace function wake._request(job wake.jobs) returns timestamptz
language sql immutable parallel safe
return case when job._recovering then job._held_requeue else job.execute_at end;

-- How many of an occurrence's hand-backs spend no retry.
create or replace function wake._free_hand_backs() returns int
language sql immutable parallel safe
return 3;

-- The number of the open occurrence's attempt, counting from 1.
create or replace function wake._attempt(job wake.jobs) returns int
language sql immutable parallel safe
return least(job.retries, 1000000) + least(greatest(job._hand_backs, 0), wake._free_hand_backs()) + 1;

-- Whether a retry at this time would be too late to be worth making, because the job's next slot has come by then.
-- A backfill gets all its retries.
create or replace function wake._slot_overtakes(job wake.jobs, retry_at timestamptz) returns boolean
language sql immutable parallel safe
return job.schedule is not null and job._schedule_error is null and job.misfire <> 'all'
   and not job._in_backfill and wake._slot_start(job) <= retry_at;
