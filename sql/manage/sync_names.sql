-- Which jobs wake.sync renames. A list from before a rename has no "was" to undo it. So wake._listed_names keeps
-- every "name" and "was" that a list has given a job, the latest first, for as long as the job exists.

-- The renames that a list asks for, in the order in which to try them. The first that succeeds for a name counts.
create or replace function wake._wanted_renames(source text, jobs jsonb) returns table (old_name text, new_name text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
  return query
  with listed as materialized (
    select job ->> 'name' as name, case when jsonb_typeof(job -> 'was') = 'string' then job ->> 'was' end as was,
           not exists (select from wake.jobs j where j.name = job ->> 'name') as is_missing
    from jsonb_array_elements(jobs) job),
  unlisted as (
    select j.id, j.name, earlier.name as earlier_name, earlier.place
    from wake.jobs j join wake._listed_names known on known.job_id = j.id,
         unnest(known.names) with ordinality earlier (name, place)
    where j.source = source and wake._recurs(j) and j.name is not null
      and not exists (select from listed l where l.name = j.name)),
  renames (old, new, turn, place, job_id) as (
    -- If both names exist, "was" comes last. It is refused, unless its old name has been renamed back by then.
    select l.was, l.name, case when l.is_missing then 1 else 3 end, null::bigint, null::bigint
    from listed l where l.was is not null
    union all
    select u.name, l.name, 2, u.place, u.id
    from listed l cross join unnest(array[l.name, l.was]) given (name) join unlisted u on u.earlier_name = given.name
    where l.is_missing)
  select r.old, r.new from renames r order by r.turn, r.place, r.job_id desc, r.new;
end
$$;

create or replace function wake._remember_names(jobs jsonb) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  insert into wake._listed_names (job_id, names)
  select j.id, latest.names
  from jsonb_to_recordset(jobs) listed (name text, was text)
  join wake.jobs j on j.name = listed.name
  left join wake._listed_names known on known.job_id = j.id
  cross join array_cat(array_remove(array[listed.name, listed.was], null),
                       array_remove(array_remove(known.names, listed.name), listed.was)) latest (names)
  where latest.names is distinct from known.names
  on conflict (job_id) do update set names = excluded.names;
end
$$;
