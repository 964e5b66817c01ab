-- The optional schema cron: pg_cron's functions and views, over wake.jobs. These files load after sql/, in its
-- transaction. They store nothing, and they write jobs as the caller, so the rules of schema wake still decide.

do $$
begin
  if exists (select from pg_extension where extname = 'pg_cron') then
    raise exception 'the pg_cron extension is installed in this database' using
      errcode = 'duplicate_schema',
      hint = 'Copy its jobs with "pgwake import pg-cron", drop the extension, and then add schema cron.';
  elsif not exists (select from pg_namespace where nspname = 'cron') then
    if not has_database_privilege(current_database(), 'create') then
      raise exception 'role %, which owns schema "wake", may not create schema "cron"', to_json(current_user)
        using errcode = 'insufficient_privilege', hint = 'Grant it CREATE on this database.';
    end if;
    create schema cron;
    revoke all on schema cron from public;
  elsif not exists (select from pg_proc where proname = '_pgwake_access' and pronamespace = 'cron'::regnamespace
                      and proowner = (select relowner from pg_class where oid = 'wake.jobs'::regclass)) then
    raise exception 'schema "cron" already exists, and is not pgwake''s'
      using errcode = 'duplicate_schema', hint = 'Rename or drop it, or leave out --pg-cron.';
  end if;

  -- For the last file, which closes new objects to PUBLIC and leaves users' grants on the others alone.
  perform set_config('wake.loaded_before', array(
    select oid from pg_proc where pronamespace = 'cron'::regnamespace
    union all
    select oid from pg_class where relnamespace = 'cron'::regnamespace)::text, true);
end
$$;

comment on schema cron is 'pg_cron''s functions and views, provided by pgwake over wake.jobs.';
