-- The end of a load: it drops what an earlier release left behind, and renews the grants.

-- An internal routine or view is obsolete if this load did not write it, or has put it aside. Users' own objects, and
-- whatever those depend on, stay.
do $$
declare
  obsolete text;
  dropped_any boolean := true;
begin
  while dropped_any loop  -- one may depend on another
    dropped_any := false;
    for obsolete in
      select definition from wake._objects()
      where name ~ '^_replaced[0-9]+_' or (starts_with(name, '_') and not is_loaded)
    loop
      begin
        execute 'drop ' || obsolete;
        dropped_any := true;
      exception when dependent_objects_still_exist then
        null;
      end;
    end loop;
  end loop;
end
$$;

do $$
declare
  internal regprocedure;
begin
  for internal in
    select oid from pg_proc
    where pronamespace = 'wake'::regnamespace and starts_with(proname, '_') and obj_description(oid, 'pg_proc') is null
      and pg_has_role(proowner, 'usage')
  loop
    execute format('comment on routine %s is %L', internal, 'Internal.');
  end loop;

  insert into wake._installations (at) select wake.now() where not exists (select from wake._installations);
  perform wake._renew_access(current_setting('wake.loaded_before')::oid[]);

  -- A schema-only copy keeps comments, but not rows. From this one, the installer learns which migrations it has.
  execute format('comment on table wake._yoyo_migration is %L',
                 (select string_agg(migration_id, ' ' order by migration_id) from wake._yoyo_migration));
end
$$;
