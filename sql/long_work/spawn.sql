-- wake.spawn, by which a SQL job makes children. flows/children.sql has what follows.

-- Makes a one-off that this transaction has just inserted a child of the current run.
create or replace function wake._adopt_child(child_id bigint) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  lease wake._leases := wake._own_run('wake.spawn', true);
  place int := coalesce((wake._last_open_child(lease.job_id, lease.run_id)).place, 0) + 1;
  depth int := coalesce((wake._pass_step(lease.job_id)).depth, 0) + 1;
  outer_mark text := wake._begin_own_write();
  child wake.jobs;
  stranger text;
begin
  update wake.jobs j set _flow = 'one-off'
  where j.id = child_id and j.owner = lease.owner and age(j.xmin) <= 0 and j._flow is null and j.schedule is null
    and j._phase is null
  returning j.* into strict child;
  outer_mark := wake._end_own_write(outer_mark);

  if place > 100000 then
    perform wake._refuse('a run cannot spawn more than 100000 children',
      'Give each child more of the work, or spawn the rest after wake.continue_from.');
  elsif depth > 10 then
    perform wake._refuse('children cannot be nested more than 10 deep',
      'To go on in the same job, use wake.continue_from.');
  elsif child.after is not null then
    select entry into stranger from unnest(child.after) entry
    where (select (s.parent_id, s.slot) = (lease.job_id, lease.scheduled_for) from wake._pass_steps s
           where s.job_id = wake._job_id(entry, missing_ok => true) and s.pass_id = 0) is not true;
    if found then
      perform wake._refuse(format('a child cannot follow %s, which is not its sibling', wake._quote(stranger)),
        'Give ids that wake.spawn has returned to this job.');
    end if;
  end if;

  insert into wake._pass_steps (job_id, pass_id, state, outcome, parent_id, spawned_in, slot, place, depth)
  values (child.id, 0, case when child.status <> 'pending' then 'ended' when child.after is null then 'started'
                            else 'waiting' end,
          case when child.status <> 'pending' then 'skipped' end,
          lease.job_id, lease.run_id, lease.scheduled_for, place, depth);
  if place = 1 then
    perform wake._add_to_ending(lease.run_id, '{"spawned": true}');
  end if;
end
$$;
call wake._pin_plans('_adopt_child');

create or replace function wake.spawn(command text default null, at timestamptz default null, kind text default 'sql',
  args jsonb default '{}', queue text default 'default', timeout interval default null, max_retries int default 3,
  retry_delay interval default '10 seconds', after text[] default null, run_when text default 'succeeded',
  priority int default 0)
returns bigint
language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  lease wake._leases := wake._own_run('wake.spawn', true);
  child_id bigint;
begin
  insert into wake.jobs as j (command, next_due_at, kind, args, queue, timeout, max_retries, retry_delay, after,
                              run_when, priority, owner, timezone)
  values (command, at, kind, args, queue, timeout, max_retries, retry_delay, after, run_when, priority, lease.owner,
          coalesce((wake._source_of_slots(lease.job_id)).timezone, 'UTC'))
  returning j.id into child_id;
  perform wake._adopt_child(child_id);
  return child_id;
end
$$;
comment on function wake.spawn is
  'In a SQL job: adds a child, and returns its id. The job''s occurrence stays open until all its children have ended.';
