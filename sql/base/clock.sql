-- The one clock. Read it once into a variable: a volatile function cannot drive an index scan.

create or replace function wake.now() returns timestamptz
language sql volatile
return pg_catalog.clock_timestamp();
comment on function wake.now is 'The scheduler''s only clock. Tests replace it to travel in time.';

-- The migration could not set these defaults, since wake.now() did not exist yet. Setting them locks out readers,
-- so it is done only once.
do $$
begin
  if exists (select from pg_attribute
             where attrelid = 'wake.jobs'::regclass and attname in ('created_at', 'updated_at') and not atthasdef) then
    alter table wake.jobs alter created_at set default wake.now(), alter updated_at set default wake.now();
  end if;
end
$$;

-- A duration as plain elapsed time, from zero to 100 years. Adding it to a time cannot overflow, and does not depend
-- on the session's time zone, as adding days or months would.
create or replace function wake._elapsed(duration interval) returns interval
language sql immutable
return make_interval(secs => case when duration is not null
                                  then least(greatest(date_part('epoch', duration), 0), 100 * 366 * 86400.0) end);

-- A time for messages, the same under any DateStyle and TimeZone.
create or replace function wake._utc(moment timestamptz) returns text
language sql stable
return coalesce(to_char(moment at time zone 'UTC', 'YYYY-MM-DD HH24:MI:SS "UTC"'), moment::text);

-- The same, with any fraction of a second, for a hint that must name that very time.
create or replace function wake._exact_time(moment timestamptz) returns text
language sql stable
return replace(to_char(moment at time zone 'UTC', 'YYYY-MM-DD HH24:MI:SS.US "UTC"'), '.000000', '');
