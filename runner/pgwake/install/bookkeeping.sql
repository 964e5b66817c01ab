-- Runs first in every migration: takes the lock, and makes the schema and yoyo's four tables, as yoyo 9 would.
-- The lock ends with the transaction, so a killed migration leaves none behind.
do $$
declare
  installer name;
begin
  if current_setting('server_version_num')::int < 140000 then
    raise exception 'pgwake needs PostgreSQL 14 or later, and this is %', current_setting('server_version');
  end if;
  perform pg_advisory_xact_lock(x'77616b65'::int, 0);  -- "wake"

  -- An upgrade acts as the installer, who could not later replace objects that a superuser had made.
  select tableowner into installer from pg_catalog.pg_tables where schemaname = 'wake' and tablename = 'jobs';
  if not pg_has_role(installer, case when current_setting('server_version_num')::int >= 160000 then 'set'
                                     else 'member' end) then
    raise exception 'schema "wake" was installed by role %', to_json(installer)
      using errcode = 'insufficient_privilege', hint = 'Migrate as that role, or as one that may SET ROLE to it.';
  elsif installer <> current_user then
    perform set_config('role', installer, true);
  end if;

  -- This asks the catalog, because a cached name lookup could miss what the lock's last holder has made.
  if not exists (select from pg_catalog.pg_namespace where nspname = 'wake') then
    create schema wake;
  end if;
  if not exists (select from pg_catalog.pg_tables where schemaname = 'wake' and tablename = '_yoyo_migration') then
    create table if not exists wake.yoyo_lock (locked int default 1 primary key, ctime timestamp, pid int not null);
    create table wake._yoyo_log (
      id varchar(36) primary key, migration_hash varchar(64), migration_id varchar(255), operation varchar(10),
      username varchar(255), hostname varchar(255), comment varchar(255), created_at_utc timestamp);
    create table wake._yoyo_version (version int primary key, installed_at_utc timestamp);
    create table wake._yoyo_migration (
      migration_hash varchar(64) primary key, migration_id varchar(255), applied_at_utc timestamp);
  end if;
  insert into wake._yoyo_version select 2, now() at time zone 'UTC' where not exists (select from wake._yoyo_version);

  -- A schema-only copy has the tables, but has lost the record of the migrations that made them. A comment lists those.
  -- Without it, the tables show that some are certain, and the others can be applied twice. The early ones must not be
  -- once wake._passes exists: they would add dropped columns again, which PostgreSQL may refuse beside our routines.
  if installer is not null and not exists (select from wake._yoyo_migration) then
    insert into wake._yoyo_migration
    select encode(sha256(convert_to(id, 'UTF8')), 'hex'), id, now() at time zone 'UTC'
    from string_to_table(coalesce(
      obj_description('wake._yoyo_migration'::regclass, 'pg_class'),
      (select 'pgwake_0001_tables pgwake_0002_occurrences pgwake_0003_alerts pgwake_0004_flows '
              'pgwake_0005_calendars pgwake_0006_speed pgwake_0007_bookmarks'
       from pg_catalog.pg_tables where schemaname = 'wake' and tablename = '_passes'),
      'pgwake_0001_tables'), ' ') id;
  end if;
end
$$;
