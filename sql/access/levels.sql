-- Who may do what. There are three levels, and each includes the one before. PUBLIC gets nothing.
-- wake._access remembers each role's level, so that a load can grant what is new in it.

create or replace function wake._rank(level text) returns int
language sql immutable
return array_position('{read,write,run}'::text[], level);

create or replace function wake._grantee(role name) returns regrole
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if to_regrole(quote_ident(role)) is null then
    perform wake._refuse(format('role %s does not exist', wake._quote(role)),
      'Create it first. Access cannot be given to PUBLIC: give it to a role that has the others as members.');
  elsif not wake._is_installer() then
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

-- A load acts on what this table says. So a role that may write every table must not be able to raise its own level.
create or replace function wake._guard_access() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  if not wake._is_installer() then
    raise exception 'permission denied to manage access to schema "wake"'
      using errcode = 'insufficient_privilege', hint = 'Ask the role that installed pgwake.';
  end if;
  return null;
end
$$;

create or replace trigger a_guard_access before insert or update or delete on wake._access
for each statement execute function wake._guard_access();

create or replace function wake._was_granted_the_schema(role oid) returns boolean
language sql stable
return exists (select from pg_namespace n, aclexplode(n.nspacl) acl where n.nspname = 'wake' and acl.grantee = role);

-- PostgreSQL lets PUBLIC call a new function, and also one that was restored without its privileges. This takes that
-- back, and whatever default privileges gave PUBLIC on a view that is not in known. A grant to PUBLIC that someone
-- made on purpose stays, unless the routine changes things with the installer's rights.
create or replace function wake._close_to_public(schema name, known oid[]) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  object text;
begin
  for object in
    select 'routine ' || oid::regprocedure from pg_proc
    where pronamespace = to_regnamespace(schema) and pg_has_role(proowner, 'usage')
      and has_function_privilege('public', oid, 'execute')
      and (proacl is null or oid <> all(known) or (prosecdef and provolatile = 'v'))
    union all
    select 'table ' || oid::regclass from pg_class
    where relnamespace = to_regnamespace(schema) and relkind = 'v' and oid <> all(known)
  loop
    execute format('revoke all on %s from public', object);
  end loop;
end
$$;

create or replace function wake._grant_level(grantee regrole, rank int) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  routines text;
  relations text;
begin
  -- A stable or immutable function changes nothing, so readers get them all.
  select string_agg(oid::regprocedure::text, ', ') into routines
  from pg_proc
  where pronamespace = 'wake'::regnamespace and pg_has_role(proowner, 'usage') and (
    provolatile <> 'v' or proname in ('now', 'require')
    or (rank >= 2 and proname in ('schedule', 'enqueue', 'unschedule', 'pause', 'resume', 'requeue', 'cancel',
                                  'retry', 'dismiss', 'backfill', '_requeue_recovery', '_keep_failed_slot',
                                  '_start_backfill', '_waiting_with_key', '_hold_key', '_enqueue_again',
                                  '_join_request', 'alert', 'test_alert', 'sync', '_sync_edits', '_sync_job',
                                  '_sync_rename', '_set_commit_checks', '_remember_names', 'finish', 'succeed',
                                  '_succeed', 'remember_no_transaction', 'work', '_work_claim', '_work_check_alerts',
                                  '_work_hold', '_work_release', '_work_on', '_execute', '_restore_session',
                                  '_work_wait', 'snooze', 'give_up', 'skip_run', 'continue_from', 'set_result',
                                  'spawn', '_adopt_child', 'signal', '_signal', 'in_batches', '_in_batches',
                                  '_run_batch', '_take_batch', '_open_walk', '_lock_walk', '_apply_batch',
                                  '_execute_under', '_ask_under', '_check_batch_command', '_batch_table',
                                  '_planned_scans', '_what_holds', '_finish_walk', '_finish_small_walk',
                                  '_end_required', '_check_batch_job', '_fire_deferred_checks', 'set_progress',
                                  'mute', '_mute', '_retry_all', '_outcome_of_form', '_remember_form'))
    or (rank >= 3 and proname in ('scan', 'adopt', 'recover', 'finish_many', 'hand_back', 'heartbeat', 'renew',
                                  'next_scan_in', 'note_waiting', 'delay_retry', 'forbid_retry', 'note_logins',
                                  'hold_deliveries', 'check_alerts', 'note_progress', 'sign_off')));
  select string_agg(oid::regclass::text, ', ') into relations
  from pg_class
  where relnamespace = 'wake'::regnamespace and relkind in ('r', 'v', 'S') and pg_has_role(relowner, 'usage');

  execute format('grant usage on schema wake to %s', grantee);
  execute format('grant select on %s to %s', relations, grantee);
  execute format('grant execute on routine %s to %s', routines, grantee);
  if rank >= 2 then
    execute format('grant insert, update, delete on wake.jobs to %s', grantee);
    execute format('grant insert, update on wake._listed_names to %s', grantee);
  end if;
  perform wake._pass_on_access(grantee, rank);
end
$$;

-- Brings wake._access up to date with the roles. In a load, known lists the objects that were there before it.
create or replace function wake._reconcile_access(known oid[]) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  here oid := 'wake._access'::regclass;
  lost_all_grants boolean := (select nspacl is null from pg_namespace where nspname = 'wake');
begin
  perform pg_advisory_xact_lock(here::int, 0);  -- two calls at once take turns
  perform wake._close_to_public('wake', known);

  -- The first release kept no such table, and a schema-only copy has lost its rows. Then the grants show the levels.
  insert into wake._access
  select r.oid, r.rolname,
         case when bool_or(p.proname = 'heartbeat') and bool_or(p.proname = '_work_hold') then 'run'
              when bool_or(p.proname = '_work_hold') then 'write' else 'read' end, here
  from pg_proc p, aclexplode(p.proacl) acl join pg_roles r on r.oid = acl.grantee
  where p.pronamespace = 'wake'::regnamespace and p.proname in ('_job_id', '_work_hold', 'heartbeat')
    and (p.oid = any(known)) is not false and acl.grantee <> p.proowner and not exists (select from wake._access)
  group by r.oid, r.rolname
  having bool_or(p.proname = '_job_id');

  -- A row follows its role through a rename. One that was restored goes by the name, as the restored grants did.
  -- A role whose grants were taken away by hand has lost its level. But if a restore dropped everyone's grants, and
  -- the roles are the very same, they get theirs back.
  with before as (delete from wake._access returning *)
  insert into wake._access
  select distinct on (r.oid) r.oid, r.rolname, a.level, here
  from before a
  join pg_roles r on case when a.written_in = here then r.oid = a.role_oid else r.rolname = a.role end
  where wake._was_granted_the_schema(r.oid) or (lost_all_grants and r.oid = a.role_oid)
  order by r.oid, wake._rank(a.level);  -- the sort also lets the delete finish before the first insert
  perform wake._grant_level(role_oid, wake._rank(level)) from wake._access where lost_all_grants;
end
$$;

create or replace function wake.grant_access(role name, level text) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  grantee regrole := wake._grantee(role);
begin
  if wake._rank(level) is null then
    perform wake._refuse(format('level %s is not known', wake._quote(level)), 'Write read, write or run.');
  end if;
  perform wake._reconcile_access(null);
  -- This only ever adds, so a role that has a higher level keeps it.
  insert into wake._access as given values (grantee, role, level, 'wake._access'::regclass)
  on conflict on constraint _access_pkey do update set level = level where wake._rank(level) > wake._rank(given.level);
  perform wake._grant_level(grantee, wake._rank(level));
end
$$;
comment on function wake.grant_access is
  'Lets a role read all jobs (read), also manage its own (write), or also act as a runner (run).';

create or replace function wake.revoke_access(role name) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  grantee regrole := wake._grantee(role);
begin
  if grantee = (select relowner from pg_class where oid = 'wake.jobs'::regclass) then
    perform wake._refuse(format('role %s owns schema "wake"', wake._quote(role)), 'Its access cannot be revoked.');
  end if;
  perform wake._reconcile_access(null);
  execute format('revoke all on all routines in schema wake from %1$s;'
                 'revoke all on all tables in schema wake from %1$s;'
                 'revoke all on all sequences in schema wake from %1$s; revoke all on schema wake from %1$s', grantee);
  delete from wake._access where role_oid = grantee;
  perform wake._pass_on_access(grantee, 0);
end
$$;
comment on function wake.revoke_access is 'Takes away all of a role''s access to schema wake.';

-- Grants each role its level again, with whatever this load has added to it.
create or replace function wake._renew_access(known oid[]) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  grantees text;
begin
  perform wake._reconcile_access(known);
  -- An internal routine that changed nothing in an earlier release may do so now.
  grantees := (select string_agg(role_oid::regrole::text, ', ') from wake._access
               where role_oid <> (select relowner from pg_class where oid = 'wake.jobs'::regclass));
  if grantees is not null then
    execute format('revoke all on routine %s from %s', (
      select string_agg(oid::regprocedure::text, ', ') from pg_proc
      where pronamespace = 'wake'::regnamespace and pg_has_role(proowner, 'usage') and provolatile = 'v'
        and starts_with(proname, '_')), grantees);
  end if;
  perform wake._grant_level(role_oid, wake._rank(level)) from wake._access;
end
$$;
