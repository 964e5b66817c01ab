-- A queue's opening hours: the minutes that the cron line in its column open_during names, on its zone's wall clock.

-- The start of the first open minute that has not ended by this moment. NULL if the queue has no hours, and infinity
-- if they bypassed the trigger and do not parse.
create or replace function wake._open_from(queue wake.queues, moment timestamptz) returns timestamptz
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  cron wake._cron;
begin
  if queue.open_during is null then
    return null;
  end if;
  cron := wake._cron_parse(wake._normalise(queue.open_during), queue.open_during);
  cron.fixed_time := false;  -- an hour that a clock change repeats is open twice
  return coalesce(wake._cron_after(cron, date_trunc('minute', moment, 'UTC') - interval '1 second', queue.timezone),
                  'infinity');
exception when data_exception then
  return timestamptz 'infinity';
end
$$;

create or replace function wake._is_closed(queue wake.queues, moment timestamptz) returns boolean
language sql stable
return queue.open_during is not null and wake._open_from(queue, moment) > moment;

-- The time since which a queue has been open for this long in all. It looks no further back than earliest, or a year.
create or replace function wake._open_for(queue wake.queues, span interval, moment timestamptz, earliest timestamptz)
returns timestamptz
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  this_minute timestamptz := date_trunc('minute', moment, 'UTC');
  -- The seconds of that span which lie before this minute.
  wanted float8 := date_part('epoch', span - case when wake._is_closed(queue, moment) then '0'
                                                  else moment - this_minute end);
  cron wake._cron;
begin
  if queue.open_during is null or wanted < 0 or wake._open_from(queue, moment) = 'infinity' then
    return moment - span;
  end if;
  cron := wake._cron_parse(wake._normalise(queue.open_during), queue.open_during);
  earliest := greatest(earliest, moment - interval '8784 hours');
  -- It goes back by the hour, and looks at the minutes only of an hour that may have open ones. The clock may change
  -- within an hour, so the wall clock is read at both its ends.
  return coalesce((
    select minute + make_interval(secs => 60 * (floor(wanted / 60) + 1) - wanted)
    from (select hour
          from (select generate_series(this_minute - interval '1 hour', earliest - interval '61 minutes', '-1 hour'))
                 back (hour),
               lateral (select hour at time zone queue.timezone,
                               (hour + interval '1 hour') at time zone queue.timezone - interval '1 hour') wall (a, b)
          where wake._cron_from(cron, least(a, b)) < greatest(a, b) + interval '1 hour' offset 0) hours,
         generate_series(hour + interval '59 minutes', hour, '-1 minute') minute
    where wake._cron_from(cron, minute at time zone queue.timezone) = minute at time zone queue.timezone
    offset floor(wanted / 60) limit 1), least(earliest, moment - span));
end
$$;

-- When a job that is due at this time can start in this queue.
create or replace function wake._start_in(queue wake.queues, due_at timestamptz, moment timestamptz) returns timestamptz
language sql stable
return case when wake._is_closed(queue, greatest(due_at, moment))
            then coalesce(nullif(wake._open_from(queue, greatest(due_at, moment)), 'infinity'), due_at) else due_at end;
