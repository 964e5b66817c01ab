-- What a run has printed and done so far. Both are kept on its lease, so they outlast a runner that is killed.

-- The share of the work that is done, from 0 to 1. Work with a total of zero is done.
create or replace function wake._share_done(done float8, total float8) returns float8
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if (done >= 0 and done < 'infinity' and total >= 0 and total < 'infinity') is not true then
    perform wake._refuse(format('progress of %s out of %s is not valid', coalesce(done::text, 'NULL'),
                                coalesce(total::text, 'NULL')), 'Give two finite numbers that are not negative.');
  end if;
  return case when done >= total then 1 when done < total / 1e9 then 0 else done / total end;
end
$$;

create or replace function wake.note_progress(run_ids bigint[], outputs text[] default null,
  shares float8[] default null)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if cardinality(run_ids) <> any(array[cardinality(outputs), cardinality(shares)]) then
    perform wake._refuse('outputs and shares do not match run_ids in length',
      'Give one element for each run, or NULL.');
  end if;
  update wake._leases l
  set output = coalesce(wake._clip(run.output), l.output),
      done = case when run.share is null then l.done else wake._share_done(run.share, 1) end
  from unnest(run_ids, outputs, shares) run (id, output, share)
  where l.run_id = any(array(select free.run_id from wake._leases free where free.run_id = run.id
                             for no key update skip locked));
end
$$;
call wake._pin_plans('note_progress');
comment on function wake.note_progress is
  'For runners: stores the output so far of live runs, and the share of their work that is done. NULL changes nothing.';

-- Others cannot see what a SQL job's transaction writes, but they can see its locks. So the job shows its progress as
-- a shared advisory lock. This is its first key, and the second is the share that is done, in millionths.
create or replace function wake._progress_locks() returns int
language sql stable
return 'wake._leases'::regclass::oid::int;

create or replace function wake._millionths_shown(backend int) returns setof int
language sql stable
begin atomic
  select objid::int from pg_catalog.pg_locks
  where locktype = 'advisory' and pid = backend and classid::int = wake._progress_locks() and objsubid = 2
    and mode = 'ShareLock';
end;

-- How many seconds all the work would take, at the speed at which it has come from its last known share to this one.
-- That speed is averaged with the earlier one, which also stands in if the work has not moved on.
create or replace function wake._pace(known wake._progress, done float8, at timestamptz) returns float8
language sql immutable
return coalesce((select (latest + coalesce(known.pace, latest)) / 2
                 from (select date_part('epoch', at - known.done_at) / greatest(done - known.done, 1e-9)) p (latest)
                 where done > known.done and latest > 0), known.pace);
