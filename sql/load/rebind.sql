-- Moves the grants on each object that this load has put aside, and users' objects that name it, to its successor.

create or replace function wake._successors()
returns table (catalog regclass, id oid, name text, acl aclitem[], successor text, successor_name text)
language sql stable
begin atomic
  select old.catalog, old.id, old.name, old.acl, new.definition, new.name
  from wake._objects() old
  join wake._objects() new on new.catalog = old.catalog and new.name = substring(old.name from '^_replaced[0-9]+_(.*)');
end;

-- The statement that defines an object again, and the role that owns it. A column's default stands for its table.
-- PostgreSQL cannot redefine other objects, such as a materialized view, and for those the statement is NULL.
create or replace function wake._redefinition(catalog regclass, id oid, out statement text, out owner regrole,
  out type text, out name text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  if catalog = 'pg_proc'::regclass then
    select pg_get_functiondef(oid), proowner, 'routine', oid::regprocedure into statement, owner, type, name
    from pg_proc where oid = id;
  elsif catalog = 'pg_attrdef'::regclass then
    select format('alter table only %s alter %I set default %s', d.adrelid::regclass, a.attname,
                  pg_get_expr(d.adbin, d.adrelid)), c.relowner, 'table', c.oid::regclass
    into statement, owner, type, name
    from pg_attrdef d join pg_attribute a on (a.attrelid, a.attnum) = (d.adrelid, d.adnum)
    join pg_class c on c.oid = d.adrelid where d.oid = id;
  elsif catalog = 'pg_rewrite'::regclass then
    select case when r.rulename <> '_RETURN' then 'create or replace' || substr(pg_get_ruledef(r.oid), 7)
                when c.relkind = 'v'
                then format('create or replace view %s%s as %s', c.oid::regclass,
                            ' with (' || array_to_string(c.reloptions, ', ') || ')', pg_get_viewdef(c.oid)) end,
           c.relowner, case c.relkind when 'v' then 'view' when 'm' then 'materialized view' else 'table' end,
           c.oid::regclass
    into statement, owner, type, name from pg_rewrite r join pg_class c on c.oid = r.ev_class where r.oid = id;
  else
    select o.type, o.identity into type, name from pg_identify_object(catalog, id, 0) o;
  end if;
end
$$;

create or replace procedure wake._rebind(catalog regclass, id oid)
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  installer constant text := current_user;
  role_before constant text := current_setting('role');
  object record := wake._redefinition(catalog, id);
  statement text := regexp_replace(object.statement, E'\\m_replaced[0-9]+_', '', 'g');
  -- If its successors were there before this load, the object's owner can redefine it beforehand.
  can_wait boolean := not exists (
    select from pg_depend d join wake._successors() old on (old.catalog, old.id) = (d.refclassid, d.refobjid)
    join wake._objects() new on new.definition = old.successor
    where (d.classid, d.objid) = (_rebind.catalog, _rebind.id)
      and new.id <> all(current_setting('wake.loaded_before', true)::oid[]));
  fix text := format('Drop it, and create it again after the upgrade: drop %s %s;', object.type, object.name);
begin
  if statement is not null then
    begin
      if not pg_has_role(object.owner, 'usage') then
        set local role none;  -- whoever has logged in may have more rights than the installer
      end if;
      execute statement;
      perform set_config('role', role_before, true);
      return;
    exception when insufficient_privilege then
      fix := case when can_wait then 'As its owner, run: ' || rtrim(statement, E';\n') || ';'
                  else format('Migrate as a superuser, or have one run: alter %s %s owner to %I;', object.type,
                              object.name, installer) end;
    when syntax_error_or_access_rule_violation then
      null;  -- it does not fit the successor
    end;
  end if;
  raise exception '% % uses an earlier form of one of pgwake''s routines or views, and cannot be bound to the new one',
    object.type, object.name using errcode = 'dependent_objects_still_exist', hint = 'Nothing was changed. ' || fix;
end
$$;

do $$
declare
  given record;
  dependent record;
begin
  for given in
    select old.successor, acl.* from wake._successors() old, aclexplode(old.acl) acl
    where acl.grantee <> 0 and acl.grantee <> acl.grantor
  loop
    execute format('grant %s on %s to %s %s', given.privilege_type, regexp_replace(given.successor, '^view ', ''),
                   given.grantee::regrole, case when given.is_grantable then 'with grant option' end);
  end loop;

  -- pgwake's own obsolete objects are about to be dropped. An internal object stays for as long as a user needs it.
  for dependent in
    select distinct d.classid, d.objid
    from wake._successors() old join pg_depend d on (d.refclassid, d.refobjid) = (old.catalog, old.id)
    where d.deptype = 'n' and not starts_with(old.successor_name, '_')
      and not starts_with((wake._redefinition(d.classid, d.objid)).name, 'wake._')
  loop
    call wake._rebind(dependent.classid, dependent.objid);
  end loop;
end
$$;
