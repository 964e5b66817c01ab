-- Who may do what. There are three levels, each including the one before, and nothing for PUBLIC.

create or replace function wake._grantee(role name) returns regrole
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if to_regrole(quote_ident(role)) is null then
    perform wake._refuse(format('role %s does not exist', wake._quote(role)),
      'Create it first. Access cannot be given to PUBLIC: give it to a role that has the others as members.');
  elsif not pg_has_role((select relowner from pg_class where oid = 'wake.jobs'::regclass), 'usage') then
    raise exception 'permission denied to manage access to schema "wake"'
      using errcode = 'insufficient_privilege', hint = 'Ask the role that installed pgwake.';
  end if;
  return to_regrole(quote_ident(role));
end
$$;

-- The optional schema cron follows the same levels. The owner check keeps another role's function from running here.
create or replace function wake._pass_on_access(grantee regrole, rank int) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  hook regproc := (select oid from pg_proc
                   where proname = '_pgwake_access' and pronamespace = to_regnamespace('cron')
                     and proowner = (select relowner from pg_class where oid = 'wake.jobs'::regclass));
begin
  if hook is not null then
    execute format('select %s($1, $2)', hook) using grantee, rank;
  end if;
end
$$;
comment on function wake._pass_on_access is 'Internal.';

create or replace function wake.grant_access(role name, level text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  grantee regrole := wake._grantee(role);
  rank int := array_position('{read,write,run}'::text[], level);
  routines text;
  relations text;
begin
  if rank is null then
    perform wake._refuse(format('level %s is not known', wake._quote(level)), 'Write read, write or run.');
  end if;

  -- A stable or immutable function changes nothing, so readers get them all.
  select string_agg(oid::regprocedure::text, ', ') into routines
  from pg_proc
  where pronamespace = 'wake'::regnamespace and (
    provolatile <> 'v' or proname in ('now', '_due')
    or (rank >= 2 and proname in ('schedule', 'enqueue', 'unschedule', 'pause', 'resume', 'requeue', 'cancel',
                                  'finish', '_succeed', 'work', '_work_claim', '_work_hold', '_work_release',
                                  '_work_on', '_execute'))
    or (rank >= 3 and proname in ('scan', 'adopt', 'recover', 'finish_many', 'heartbeat', 'next_scan_in')));
  select string_agg(oid::regclass::text, ', ') into relations
  from pg_class
  where relnamespace = 'wake'::regnamespace and relkind in ('r', 'v', 'S');

  execute format('grant usage on schema wake to %s', grantee);
  execute format('grant select on %s to %s', relations, grantee);
  execute format('grant execute on routine %s to %s', routines, grantee);
  if rank >= 2 then
    execute format('grant insert, update, delete on wake.jobs to %s', grantee);
  end if;
  perform wake._pass_on_access(grantee, rank);
end
$$;

create or replace function wake.revoke_access(role name) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  grantee regrole := wake._grantee(role);
begin
  if grantee = (select relowner from pg_class where oid = 'wake.jobs'::regclass) then
    perform wake._refuse(format('role %s owns schema "wake"', wake._quote(role)), 'Its access cannot be revoked.');
  end if;
  execute format('revoke all on all routines in schema wake from %1$s;'
                 'revoke all on all tables in schema wake from %1$s;'
                 'revoke all on all sequences in schema wake from %1$s; revoke all on schema wake from %1$s', grantee);
  perform wake._pass_on_access(grantee, 0);
end
$$;

comment on function wake.grant_access is
  'Lets a role read all jobs (read), also manage its own (write), or also act as a runner (run).';
comment on function wake.revoke_access is 'Takes away all of a role''s access to schema wake.';
comment on function wake._grantee is 'Internal.';

-- Close what this load created to PUBLIC, and open it to the roles that were given a level before.
do $$
declare
  loaded_before oid[] := current_setting('wake.loaded_before');
  object text;
  holder record;
begin
  for object in
    select 'routine ' || oid::regprocedure from pg_proc
    where pronamespace = 'wake'::regnamespace and oid <> all(loaded_before)
    union all
    select 'table ' || oid::regclass from pg_class
    where relnamespace = 'wake'::regnamespace and relkind = 'v' and oid <> all(loaded_before)
  loop
    execute format('revoke all on %s from public', object);
  end loop;

  for holder in
    select r.rolname,
           case when bool_or(p.proname = 'scan') and bool_or(p.proname = '_succeed') then 'run'
                when bool_or(p.proname = '_succeed') then 'write' else 'read' end as level
    from pg_proc p, aclexplode(p.proacl) acl join pg_roles r on r.oid = acl.grantee
    where p.pronamespace = 'wake'::regnamespace and p.proname in ('_job_id', '_succeed', 'scan')
      and p.oid = any(loaded_before) and acl.grantee <> p.proowner
    group by r.rolname
    having bool_or(p.proname = '_job_id')
  loop
    perform wake.grant_access(holder.rolname, holder.level);
  end loop;
end
$$;
