-- Who may write which job. A job runs as its owner, so only a role that may SET ROLE to that owner may write it.
--
-- The installer could disable any trigger, so it may pause, reschedule or delete every job. But even the installer
-- cannot choose what runs as another role.

create or replace function wake._may_edit_all(role text) returns boolean
language sql stable
return has_table_privilege(role::name, 'wake.jobs'::regclass, 'trigger with grant option')
    or wake._is_member(role, (select pg_get_userbyid(relowner) from pg_class where oid = 'wake.jobs'::regclass));

-- Whether a role may pause, reschedule and delete this owner's jobs, if it may write to wake.jobs at all.
create or replace function wake._may_change(owner name, role text default current_user) returns boolean
language sql stable
return wake._is_member(role, owner) or wake._may_edit_all(role);

-- This runs as the writer, since it has to know who that is.
create or replace function wake._guard_owner() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  is_installer boolean;
  owner name;
begin
  if (coalesce(old.owner, current_user) = current_user and coalesce(new.owner, current_user) = current_user)
     or wake._fired_by_the_engine() then
    return coalesce(new, old);
  end if;

  is_installer := wake._may_edit_all(current_user);
  foreach owner in array array_remove(array[
    case when not wake._may_change(old.owner) then old.owner end,
    case when not is_installer or tg_op = 'INSERT'
           or (new.owner, new.kind, new.command, new.args) is distinct from (old.owner, old.kind, old.command, old.args)
         then new.owner end], null)
  loop
    if to_regrole(quote_ident(owner)) is null and owner = new.owner and owner is distinct from old.owner then
      raise exception 'owner % is not a role', to_json(owner)
        using errcode = 'invalid_parameter_value', hint = 'Create the role first, or leave owner out to own the job.';
    elsif to_regrole(quote_ident(owner)) is null then
      if not is_installer then
        raise exception 'permission denied for a job owned by %', to_json(owner)
          using errcode = 'insufficient_privilege',
                hint = 'That role has been dropped. The role that installed pgwake can give the job a new owner.';
      end if;
    elsif not wake._is_member(current_user, owner) then
      raise exception 'permission denied for a job owned by %', to_json(owner)
        using errcode = 'insufficient_privilege',
              hint = 'Connect as that role. Only a role that may SET ROLE to a job''s owner may write it. To allow '
                     'that, and all else that the owner may do, ' || wake._how_to_grant(current_user, owner);
    end if;
  end loop;
  return coalesce(new, old);
end
$$;

-- For a function that edits a job with the installer's rights. It returns the job, locked, if the caller may edit it.
create or replace function wake._lock_for_caller(job_id bigint) returns wake.jobs
language plpgsql as $$
declare
  job wake.jobs;
begin
  select * into job from wake.jobs j where j.id = job_id for no key update;
  if not (found and wake._may_change(job.owner, wake._caller())) then
    raise exception 'permission denied for job %', job_id
      using errcode = 'insufficient_privilege', hint = format('Connect as its owner, %s.', wake._quote(job.owner));
  end if;
  return job;
end
$$;
