-- A queue's rate: at most max_starts runs start in any stretch of starts_per.
--
-- wake._starts has a row for each claim in such a queue: when it was, how many runs it made, and how many the earlier
-- claims had made. So the first and the last row of a stretch give its count, however many lie between them.
-- Only a scan that has its turn on the queue's row writes it. See engine/places.sql.

-- When a queue made its start with this number. It bisects from low to high, since a million rows may lie between.
create or replace function wake._time_of_start(queue_name text, number bigint, low timestamptz, high timestamptz)
returns timestamptz
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  middle timestamptz;
  claim wake._starts;
begin
  while low < high loop
    middle := low + wake._elapsed(high - low - interval '1 microsecond') / 2;
    select * into claim from wake._starts s
    where s.queue = queue_name and s.at <= middle order by s.at desc, s.earlier desc limit 1;
    if claim.earlier + claim.runs >= number then
      high := claim.at;
    else
      low := (select s.at from wake._starts s where s.queue = queue_name and s.at > middle order by s.at limit 1);
    end if;
  end loop;
  return high;
end
$$;

-- How many runs may start now in a queue that has a rate. That is below zero if the rate has been lowered.
-- If none may, there may be one at next_at. Rows that lie far ahead were written before the clock went back.
create or replace function wake._starts_left(queue wake.queues, moment timestamptz,
  out runs int, out next_at timestamptz)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  name constant text := queue.name;
  span constant interval := wake._elapsed(queue.starts_per);
  first wake._starts;
  last wake._starts;
begin
  if queue.max_starts < 1 then  -- written past the trigger
    select 0, timestamptz 'infinity' into runs, next_at;
    return;
  end if;
  select * into first from wake._starts s
  where s.queue = name and s.at > moment - span order by s.at, s.earlier limit 1;
  select * into last from wake._starts s
  where s.queue = name and s.at between first.at and moment + span + '1 minute'
  order by s.at desc, s.earlier desc limit 1;
  runs := queue.max_starts - coalesce(last.earlier + last.runs - first.earlier, 0);
  if runs = 0 then
    next_at := first.at + span;
  elsif runs < 0 then
    next_at := wake._time_of_start(name, first.earlier + 1 - runs, first.at, last.at) + span;
  end if;
end
$$;

-- Counts the runs that a claim has just made of these jobs, and forgets the claims that no longer matter.
create or replace function wake._note_starts(job_ids bigint[], limited text[]) returns void
language plpgsql as $$
declare
  claim record;
begin
  for claim in
    select q.name, wake._elapsed(q.starts_per) as span, started.*
    from wake.queues q,
    lateral (select count(*) as runs, max((select l.started_at from wake._leases l where l.run_id = j._run_id)) as at
             from unnest(job_ids) claimed (id), lateral (select * from wake.jobs where id = claimed.id offset 0) j
             where j.queue = q.name and j._run_id is not null and not wake._is_delivery(j.id)) started
    where q.name = any(limited) and q.max_starts is not null and q.starts_per is not null
  loop
    continue when claim.runs = 0;
    delete from wake._starts s where s.queue = claim.name and s.at <= claim.at - claim.span;
    delete from wake._starts s where s.queue = claim.name and s.at > claim.at + claim.span + '1 minute';
    insert into wake._starts
    select claim.name, greatest(claim.at, last.at), coalesce(last.earlier + last.runs, 0), claim.runs
    from (select) always
    left join (select * from wake._starts s where s.queue = claim.name order by s.at desc, s.earlier desc limit 1) last
      on true;
  end loop;
end
$$;
