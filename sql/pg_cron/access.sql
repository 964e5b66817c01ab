-- Schema cron follows the levels of wake.grant_access, and gives nothing to PUBLIC.

-- wake.grant_access and wake.revoke_access call this. Its name also marks the schema as pgwake's.
-- Rank 0 is no access, 1 is read, and 2 or more is write.
create or replace function cron._pgwake_access(grantee regrole, rank int) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  routine regprocedure;
begin
  if rank = 0 then
    execute format('revoke all on all routines in schema cron from %1$s;'
                   'revoke all on all tables in schema cron from %1$s; revoke all on schema cron from %1$s', grantee);
    return;
  end if;
  perform wake._close_to_public('cron', null);
  execute format('grant usage on schema cron to %1$s; grant select on cron.job, cron.job_run_details to %1$s', grantee);
  if rank >= 2 then
    execute format('grant update, delete on cron.job, cron.job_run_details to %s', grantee);
  end if;
  for routine in
    select oid::regprocedure from pg_proc
    where pronamespace = 'cron'::regnamespace and proname <> '_pgwake_access' and prorettype <> 'trigger'::regtype
      and not prosecdef and pg_has_role(proowner, 'usage') and (rank >= 2 or provolatile <> 'v')
  loop
    execute format('grant execute on routine %s to %s', routine, grantee);
  end loop;
end
$$;

do $$
begin
  perform wake._close_to_public('cron', current_setting('wake.loaded_before')::oid[]);
  perform cron._pgwake_access(role_oid, wake._rank(level)) from wake._access;
end
$$;
