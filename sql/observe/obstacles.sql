-- What is known to make a job's next run fail before its command starts. It is the problem cannot_run.

create or replace function wake._may_read(role name) returns boolean
language sql stable
return has_schema_privilege(role, 'wake', 'usage') and has_table_privilege(role, 'wake.jobs', 'select');

-- Why one runner could not start a job of this kind and owner. Both are NULL if nothing is known against it.
create or replace function wake._obstacle_on(runner wake.runners, kind text, owner name, out detail text, out hint text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  is_trusted boolean := (owner = any(runner._trusted_owners)) is true;
  trust text := 'start the runner with' || wake._option('trust-owner', owner);
  error text := (select f.error from wake._failed_logins f where f.runner = runner.runner and f.owner = owner);
begin
  if runner._role is null or runner._only_owner is not null then
    return;  -- it scanned before the upgrade, or it is the owner's own wake.work
  elsif kind <> 'sql' then
    if wake._kind_refusal(kind, owner, runner._role, runner._trusted_owners) is not null then
      detail := format('a job of kind %s acts as the runner''s role %s, and its owner %s is not a member of that',
                       kind, wake._quote(runner._role), wake._quote(owner));
      -- PostgreSQL refuses that grant if the runner's role is already a member of the owner.
      hint := case when wake._is_member(runner._role, owner)
                   then concat('pgwake run --allow ', kind, wake._option('trust-owner', owner), ' # this gives')
                   else format('grant %I to %I; -- or %s. Either gives', runner._role, owner, trust) end
        || ' the owner all the runner''s rights';
    end if;
  elsif not is_trusted and not (select rolcanlogin from pg_roles where rolname = owner) then
    detail := format('its owner %s cannot log in', wake._quote(owner));
    hint := format('grant %I to %I; -- as a role that administers the owner, and %s; or else give the owner LOGIN',
                   owner, runner._role, trust);
  elsif not is_trusted and not has_database_privilege(owner, current_database(), 'connect') then
    detail := format('its owner %s cannot log in to this database', wake._quote(owner));
    hint := format('grant connect on database %I to %I;', current_database(), owner);
  elsif is_trusted and not wake._is_member(runner._role, owner) then
    detail := format('the runner''s role %s may not SET ROLE to its owner %s', wake._quote(runner._role),
                     wake._quote(owner));
    hint := format('grant %I to %I;', owner, runner._role);
  elsif error is not null then
    detail := format('runner %s cannot log in as its owner %s: %s', wake._quote(runner.runner), wake._quote(owner),
                     wake._first_line(error));
    hint := format('echo %s >> ~/.pgpass && chmod 600 ~/.pgpass '
                   '# as the runner''s user, or in its PGPASSFILE; or else %s',
                   wake._shell_word('*:*:*:' || replace(owner, ':', E'\\:') || ':PASSWORD'), trust);
  end if;
end
$$;

-- The same, for all live runners that would take the job. One that can start it is enough.
create or replace function wake._obstacle(kind text, queue text, owner name, worker name, moment timestamptz,
  out detail text, out hint text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  runner wake.runners;
  obstacle record;
begin
  if kind in ('wake.alert', 'wake.gate') or to_regrole(quote_ident(owner)) is null then
    return;
  elsif not wake.may_write(owner) then
    detail := format('its owner %s lacks the write level, without which no job of a role runs', wake._quote(owner));
    hint := format('select wake.grant_access(%L, ''write'');', owner);
    return;
  elsif kind not in ('sql', 'shell', 'http') then
    return;
  end if;

  for runner in
    with serving as (
      select * from wake.runners r
      where wake._is_live(r, moment) and wake._serves(r.kinds, r.queues, r._only_owner, kind, queue, worker))
    -- A runner stays live for a while after it has exited. It no longer counts here once a later one of the same role
    -- has outlasted it by two polls.
    select * from serving r
    where not exists (
      select from wake.runners later
      where later._role = r._role and later._only_owner is not distinct from r._only_owner
        and later.first_scan_at > r.last_scan_at
        and case when r._poll < '1 minute' then later.last_scan_at > r.last_scan_at + 2 * r._poll
                 else later._key in (select s._key from serving s) end)
    order by r.last_scan_at
  loop
    obstacle := wake._obstacle_on(runner, kind, owner);
    detail := obstacle.detail;
    hint := obstacle.hint;
    exit when detail is null;
  end loop;
end
$$;

-- An alert is checked by any runner, but its messages need one that serves their kind.
create or replace function wake._alert_obstacle(alert wake.jobs, moment timestamptz, out detail text, out hint text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  delivery wake.jobs := wake._delivery(alert, null);
begin
  if to_regrole(quote_ident(alert.owner)) is null or not exists (select from wake._live_runners(moment)) then
    return;  -- those are problems of their own
  elsif not wake._may_read(alert.owner) then
    detail := format('its owner %s may not read wake.jobs', wake._quote(alert.owner));
    hint := format('select wake.grant_access(%L, ''write'');', alert.owner);
  elsif wake._unserved(delivery, moment) is not null then
    detail := 'its messages could not be delivered, since ' || wake._unserved(delivery, moment);
    hint := wake._runner_command(delivery);
  else
    select 'its messages could not be delivered, since ' || o.detail, o.hint into detail, hint
    from wake._obstacle(delivery.kind, delivery.queue, delivery.owner, wake._worker(delivery), moment) o;
  end if;
end
$$;
