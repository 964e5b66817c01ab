-- Pruning deletes runs, events and finished unnamed one-offs, once they are older than the retention.
--
-- Users put foreign keys and triggers on these tables, which can make a delete fail, wait or crawl. None of that may
-- hurt the scan's claims. So pruning waits for no lock, lets no error out, and goes carefully in such a table. It keeps
-- a row of wake._pruning for it:
--
--   passed_at, passed_id   the last row that could not be deleted. Pruning goes on after it
--   passing_since          when it began to pass rows over. A day later, it tries them again
--   rests_until            pruning was slow, and leaves the table alone until then
--   trouble                why the table cannot be pruned at all, for wake.problems

-- The first condition is that of the index jobs_prunable. A delivery stays until its alert has seen how it went.
create or replace view wake._prunable_jobs as
select id, updated_at, ctid as address from wake.jobs j
where next_due_at is null and name is null and schedule is null and status <> 'pending' and status <> 'running'
  and (select true from wake._alerts a where a.delivery_id = j.id) is null;

-- A key stays while work that was enqueued with it waits in a paused job.
create or replace view wake._unused_keys as
select k.used_on, k.ctid as address from wake._keys k
where k.paused_job is null or (select not j.enabled from wake.jobs j where j.id = k.paused_job) is not true;

-- Lets the runs that were kept as these jobs' latest expire. Returns whether there were any.
create or replace function wake._release_kept_runs(job_ids bigint[]) returns boolean
language plpgsql set lock_timeout = '1ms' as $$
begin
  update wake.history set _kept_for = null
  where id = any(array(select id from wake.history where _kept_for = any(job_ids) for no key update skip locked));
  return found;
exception when others or assert_failure then
  return false;  -- a user's trigger wants them as they are
end
$$;

-- Locks the oldest rows of a table that are due for pruning and come after a position, and returns them in order.
create or replace function wake._old_rows(relation text, cutoff timestamptz, after_at timestamptz, after_id bigint,
  wanted int)
returns table (address tid, aged_at timestamptz, row_id bigint)
language plpgsql as $$
declare
  since timestamptz := coalesce(after_at, '-infinity');
begin
  if relation = 'jobs' then
    return query select j.address, updated_at, id from wake._prunable_jobs j
    where updated_at < cutoff and updated_at >= since and (updated_at = since and id <= after_id) is not true
    order by updated_at, id limit wanted for update skip locked;
  elsif relation = 'history' then
    return query select ctid, finished_at, id from wake.history
    where _kept_for is null and finished_at < cutoff and finished_at >= since
      and (finished_at = since and id <= after_id) is not true
    order by finished_at, id limit wanted for update skip locked;
  else
    return query select ctid, at, id from wake.events
    where at < cutoff and at >= since and (at = since and id <= after_id) is not true
    order by at, id limit wanted for update skip locked;
  end if;
end
$$;

-- A job's latest run stays. Marking it takes it out of the index that pruning reads, so that it is read only once.
create or replace function wake._delete_runs(addresses tid[]) returns void
language plpgsql as $$
begin
  update wake.history run set _kept_for = job_id
  where run.ctid = any(addresses)
    and (select true from wake.jobs j
         where j.id = run.job_id and (j._run_id is null or j._run_id = run.id))
    and (select later.job_id from wake.history later where (later.job_id, later.id) > (run.job_id, run.id)
         order by later.job_id, later.id limit 1) is distinct from run.job_id;
  delete from wake.history where ctid = any(addresses);  -- those that were just marked have new addresses
end
$$;

create or replace function wake._delete_jobs(addresses tid[]) returns void
language plpgsql as $$
declare
  outer_mark text := wake._begin_own_write();
  job_ids bigint[];
  flow_ids bigint[];
begin
  with deleted as (delete from wake.jobs where ctid = any(addresses) returning id, _flow, _is_long)
  select array_agg(id), array_agg(id) filter (where _flow is not null or _is_long) into job_ids, flow_ids from deleted;
  outer_mark := wake._end_own_write(outer_mark);
  if exists (select from wake._flow_links l where l.parent_id = any(flow_ids)
             and (select not wake._is_finished(j.status) from wake.jobs j where j.id = l.step_id)) then
    raise exception 'a parent stays until its steps have ended';
  elsif exists (select from wake._pass_steps s,
                lateral (select * from wake._pass_links where step_id = s.job_id offset 0) l
                where s.job_id = any(flow_ids) and s.outcome = 'skipped' and l.outcome <> 'succeeded'
                  and (select true from wake.jobs parent where parent.id = l.parent_id)) then
    raise exception 'a skipped step stays while a requeue of its parent could reopen it';
  elsif exists (select from wake._pass_steps s where s.job_id = any(flow_ids) and wake._is_awaited(s)) then
    raise exception 'a child stays while its parent waits for it, or could be tried again';
  end if;
  insert into wake._flow_work (job_id) select unnest(flow_ids);  -- the next scan clears up after them
  delete from wake._no_transaction where job_id = any(job_ids);
  delete from wake._unfinished where job_id = any(job_ids);
  delete from wake._finished_walks where job_id = any(job_ids);
  perform wake._release_kept_runs(job_ids);
end
$$;

-- Deletes these locked rows. If it returns false, it has deleted none, because something holds on to one of them.
create or replace function wake._try_delete(relation text, addresses tid[]) returns boolean
language plpgsql as $$
begin
  if relation = 'jobs' then
    perform wake._delete_jobs(addresses);
    perform wake._write_was_skipped() from wake.jobs where ctid = any(addresses);
  elsif relation = 'history' then
    perform wake._delete_runs(addresses);
    perform wake._write_was_skipped() from wake.history where ctid = any(addresses);
  else
    delete from wake.events where ctid = any(addresses);
    perform wake._write_was_skipped() from wake.events where ctid = any(addresses);
  end if;
  return true;
exception when others or assert_failure then
  return false;
end
$$;

-- Whether a user's trigger or foreign key has a say in deleting from a table. If a key has no index, PostgreSQL reads
-- its whole table for each deleted row: blocks is the size of those tables, and keys names them.
create or replace function wake._delete_hooks(relation regclass, out present boolean, out blocks bigint, out keys text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  select count(*) > 0, coalesce(sum(unindexed.blocks), 0), string_agg(unindexed.key, ', ') into present, blocks, keys
  from pg_trigger t
  left join lateral (
    select format('%s (%I)', c.conrelid::regclass, a.attname) as key,
           (select sum(pg_relation_size(part)) / current_setting('block_size')::int
            from (select c.conrelid::regclass union select relid from pg_partition_tree(c.conrelid)) parts (part)
           ) as blocks
    from pg_constraint c join pg_attribute a on (a.attrelid, a.attnum) = (c.conrelid, c.conkey[1])
    where c.oid = t.tgconstraint and c.contype = 'f'
      and not exists (select from pg_index i where i.indrelid = c.conrelid and i.indkey[0] = any(c.conkey))
    offset 0) unindexed on true
  where t.tgrelid = relation and t.tgtype & 8 <> 0  -- it fires on DELETE
    and t.tgname <> all(wake._trigger_names());
end
$$;

-- Deletes in steps that grow while all goes well, and shrink to find a row that cannot be deleted. It stops after 200
-- steps or 200 ms, and then rests for ten times as long as it took.
create or replace function wake._prune_carefully(state wake._pruning, cutoff timestamptz, batch int)
returns wake._pruning
language plpgsql as $$
declare
  started timestamptz := wake.now();
  step int := 1;
  old record;
begin
  for round in 1..200 loop
    select array_agg(address) as addresses, min(aged_at) as aged_at, min(row_id) as row_id into old
    from wake._old_rows(state.relation, cutoff, state.passed_at, state.passed_id, least(step, batch));
    if old.addresses is null then
      exit when (state.passing_since < greatest(cutoff, started - interval '24 hours')) is not true;
      state.passed_at := null;
      state.passed_id := null;
      state.passing_since := null;
    elsif wake._try_delete(state.relation, old.addresses) then
      batch := batch - cardinality(old.addresses);
      step := least(4 * step, batch);
    elsif cardinality(old.addresses) > 1 then
      step := cardinality(old.addresses) / 2;
    else
      state.passed_at := old.aged_at;
      state.passed_id := old.row_id;
      state.passing_since := coalesce(state.passing_since, started);
    end if;
    exit when batch = 0 or wake.now() - started > interval '200 ms';
  end loop;
  state.rests_until := wake.now() + least(10 * (wake.now() - started), '1 hour');
  return state;
end
$$;

create or replace function wake._prune_table(relation text, cutoff timestamptz, batch int) returns void
language plpgsql set lock_timeout = '1ms' as $$
#variable_conflict use_variable
declare
  moment timestamptz := wake.now();
  most_blocks constant int := 10000;  -- what one scan may read for keys that have no index
  known wake._pruning := (select p from wake._pruning p where p.relation = relation);
  state wake._pruning := known;
  hooks record;
begin
  if known.rests_until > moment and known.rests_until <= moment + interval '1 hour' then
    return;
  end if;
  state.relation := relation;
  state.trouble := null;
  begin
    hooks := wake._delete_hooks(('wake.' || relation)::regclass);
    if hooks.blocks > most_blocks then
      state.trouble := format('each delete would read all of %s, since that foreign key has no index', hooks.keys);
    elsif hooks.present or not wake._try_delete(
            relation, array(select address from wake._old_rows(relation, cutoff, null, null, batch))) then
      state := wake._prune_carefully(state, cutoff, least(batch, most_blocks / greatest(hooks.blocks, 1))::int);
    elsif known.relation is null then
      return;  -- the usual case, which needs no record
    end if;
  exception
    when lock_not_available then
      return;
    when others or query_canceled then
      state.trouble := 'the last try ended with ' || wake._first_line(sqlerrm);
  end;

  if state.trouble is not null then
    state.rests_until := wake.now() + least(greatest(10 * (wake.now() - moment), '1 minute'), '1 hour');
  end if;
  delete from wake._pruning p where p.relation = relation;
  insert into wake._pruning select state.*;
exception when lock_not_available or unique_violation then
  null;  -- another scan is pruning this table
end
$$;

create or replace function wake._prune(cutoff timestamptz, batch int, moment timestamptz) returns void
language plpgsql as $$
declare
  yesterday date := (moment at time zone 'UTC')::date - 1;
  old record;
begin
  -- Most scans have nothing to prune, and one query says so.
  select (select true from wake._prunable_jobs where updated_at < cutoff order by updated_at limit 1) as jobs,
         (select true from wake.history where _kept_for is null and finished_at < cutoff
          order by finished_at limit 1) as runs,
         (select true from wake.events where at < cutoff order by at limit 1) as events,
         (select true from wake._set_aside where until < moment - interval '24 hours'
          order by until limit 1) as entries,
         (select true from wake._unused_keys where used_on < yesterday order by used_on limit 1) as keys
  into old;

  if old.jobs then
    perform wake._prune_table('jobs', cutoff, batch);
  end if;
  if old.runs then
    perform wake._prune_table('history', cutoff, batch);
  end if;
  if old.events then
    perform wake._prune_table('events', cutoff, batch);
  end if;
  if old.entries then
    delete from wake._set_aside where job_id = any(array(
      select job_id from wake._set_aside where until < moment - interval '24 hours'
      order by until limit batch for update skip locked));
  end if;
  if old.keys then
    delete from wake._keys where ctid = any(array(
      select address from wake._unused_keys where used_on < yesterday
      order by used_on limit batch for update skip locked));
  end if;
end
$$;
