-- Quoting users' text for a message, and refusing a bad value with SQLSTATE 22023 and a hint.
--
-- No routine may look up a name through its caller's search_path: PL/pgSQL keeps what it found for the session, and
-- privileged code would then use a type or a function that the caller made. So a routine either pins its search_path,
-- or has a body that starts with RETURN or BEGIN ATOMIC, whose names are bound at the load. Only those are inlined.
-- The engine's inner steps do without a pin, which is slow. Only pinned routines call them, and no level may.

-- Users' text for a message: quoted, cut short, and with control characters escaped.
create or replace function wake._quote(value text) returns text
language sql stable
return coalesce(to_json(case when length(value) > 200 then left(value, 200) || '...' else value end)::text, 'NULL');

-- An error's first line, as it reads: its own quotes and backslashes stay as they are.
create or replace function wake._first_line(error text) returns text
language sql stable
return regexp_replace(wake._quote(split_part(left(error, 1000), E'\n', 1)) collate "C", E'\\\\(["\\\\])', E'\\1', 'g')
       collate "default";

-- Keeps both ends of a long text: the start says what ran, and the end says how it went.
create or replace function wake._clip(value text) returns text
language sql immutable
return case when length(value) > 65536 then left(value, 16000) || E'\n[... cut ...]\n' || right(value, 49000)
            else value end;

create or replace function wake._refuse(message text, hint text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  raise exception using errcode = 'invalid_parameter_value', message = message, hint = hint;
end
$$;

create or replace function wake._check_label(value text, called text, longest int) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if value is null or value = '' or octet_length(value) > 4 * longest or length(value) > longest then
    perform wake._refuse(format('%s %s is empty or too long', called, wake._quote(value)),
      format('Give 1 to %s characters.', longest));
  end if;
end
$$;

-- Each part is checked too: "5000000 years -1799999999 days" compares as one day, but overflows any time.
create or replace function wake._is_duration(value interval, shortest interval) returns boolean
language sql immutable
return value between shortest and interval '366 days' and date_part('epoch', value) >= date_part('epoch', shortest)
   and abs(date_part('year', value)) <= 1 and abs(date_part('day', value)) <= 366;

create or replace function wake._check_duration(value interval, called text, shortest interval) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if wake._is_duration(value, shortest) is not true then
    perform wake._refuse(format('%s %s is out of range', called, wake._quote(value::text)),
      format('Give a duration from %s to a year.', case when shortest > '0' then 'a millisecond' else 'zero' end));
  end if;
end
$$;

create or replace function wake._check_count(value int, called text, highest int) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if value is null or value not between 0 and highest then
    perform wake._refuse(format('%s %s is out of range', called, wake._quote(value::text)),
      format('Give a number from 0 to %s.', highest));
  end if;
end
$$;

create or replace function wake._is_time(moment timestamptz) returns boolean
language sql immutable
return moment between '0001-01-01 00:00+00' and '9999-12-31 00:00+00';

create or replace function wake._check_time(moment timestamptz, called text) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if wake._is_time(moment) is not true then
    perform wake._refuse(format('%s %s is not a time in the years 1 to 9999', called, wake._quote(moment::text)),
      'Give a finite time. To keep a job from running, pause it.');
  end if;
end
$$;
