-- Runs that are claimed, but must not reach their runner. The scan fails them at once, with the reason.

create or replace function wake.may_write(role name) returns boolean
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  role_id oid := to_regrole(quote_ident(role));
begin
  return (has_schema_privilege(role_id, 'wake', 'usage')
          and has_function_privilege(role_id, 'wake._succeed(bigint, text)'::regprocedure, 'execute')) is true;
end
$$;
comment on function wake.may_write is
  'Whether a role has the write level, without which its jobs do not run. False if it is not a role.';

create or replace function wake._owner_refusal(owner name) returns text
language sql stable
return case when to_regrole(quote_ident(owner)) is null
            then format('the job''s owner %s is not a role. Change the job''s owner', wake._quote(owner))
            else format('the job''s owner %s lacks the write level. Run: select wake.grant_access(%L, ''write'')',
                        wake._quote(owner), owner) end;

-- Why a claimed run must not reach this runner, or NULL if it may. Shell and HTTP jobs act with the runner's
-- privileges, so their owner must have those already, unless the runner says that it trusts the owner.
create or replace function wake._kind_refusal(kind text, owner text, runners_role text, trusted_owners name[])
returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if kind not in ('shell', 'http') or owner::name = any(trusted_owners) or wake._is_member(owner, runners_role) then
    return null;
  end if;
  return format('a job of kind %s needs an owner who is a member of the runner''s role. Change the job''s owner, '
                'or start the runner with --trust-owner, or else %s', kind, wake._how_to_grant(owner, runners_role));
end
$$;

create or replace function wake._encoding_refusal(all_its_text text) returns text
language sql stable
return case when not wake._can_be_sent(all_its_text)
            then 'its name, command or args hold bytes that have no form in UTF-8: rewrite them' end;
