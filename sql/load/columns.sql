-- Drops the hidden columns that earlier releases used, now that their routines are gone. A column that a user's view
-- names, as "select *" does, stays unused. So does wake._flow_jobs.outcome, which a call of the last release's wake.why
-- reads if it has waited for this upgrade's locks.

do $$
declare
  obsolete record;
begin
  for obsolete in
    select attrelid::regclass as relation, attname
    from (values ('jobs', '{_held_requeue,_recovering,_cancelled,_pass_at,_held_by_pass,_backfill,_in_backfill}'),
                 ('_flow_jobs', '{state,has_failure,sits_out,pass_at,started_at,finished_at}'),
                 ('_flow_links', '{outcome,has_failure}')) earlier (relation, columns)
    join pg_attribute a on attrelid = ('wake.' || relation)::regclass and attname = any(columns::name[])
    where not exists (select from pg_depend d
                      where (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
                        and d.classid <> 'pg_attrdef'::regclass and d.classid <> 'pg_constraint'::regclass)
      and not exists (select from pg_constraint c
                      where c.conrelid = attrelid and attnum = any(c.conkey) and c.contype <> 'n')
  loop
    perform wake._lock_for_upgrade(tables_change => true);
    execute format('alter table %s drop column %I', obsolete.relation, obsolete.attname);
  end loop;
end
$$;
