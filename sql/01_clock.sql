-- The one clock. Read it once into a variable: being volatile, it cannot drive an index scan.

create or replace function wake.now() returns timestamptz
language sql volatile as $$ select pg_catalog.clock_timestamp() $$;

-- Set here because the function is younger than the table, and only once because it locks out readers.
do $$
begin
  if exists (select from pg_attribute
             where attrelid = 'wake.jobs'::regclass and attname in ('created_at', 'updated_at') and not atthasdef) then
    alter table wake.jobs alter created_at set default wake.now(), alter updated_at set default wake.now();
  end if;
end
$$;

-- A time for messages, the same under any DateStyle and TimeZone.
create or replace function wake._utc(moment timestamptz) returns text
language sql stable as $$
  select coalesce(to_char(moment at time zone 'UTC', 'YYYY-MM-DD HH24:MI:SS "UTC"'), moment::text)
$$;
