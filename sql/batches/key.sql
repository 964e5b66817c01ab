-- The key along which a table is walked, and the conditions that choose a range of it.
--
-- A key is a JSON array with an object for each column: its quoted name, its type, and the collation and the operators
-- of its index. A position is an array of text, with a value for each column. Conditions read positions from $1.

-- The keys along which a table could be walked, with the best first. A column that its index sorts in the other
-- direction than the first has its operators swapped. No range holds a NULL, so a column does not count if its NOT NULL
-- has yet to be validated, or if a table that inherits it has dropped that.
-- Each batch asks this, so its plan is kept (the benchmark "backfill").
create or replace function wake._keys_of(relation regclass) returns setof jsonb
language plpgsql stable set search_path = pg_catalog, pg_temp set quote_all_identifiers = off as $$
begin
  return query
  with recursive heirs (id) as (
    select relation::oid
    union select h.inhrelid from heirs join pg_inherits h on h.inhparent = heirs.id
          where (select relkind from pg_class where oid = relation) <> 'p'),  -- a partition cannot drop NOT NULL
  nullable as (
    select a.attname from pg_attribute a
    where a.attrelid = any(array(select id from heirs))
      and (not a.attnotnull or exists (select from pg_constraint n where n.conrelid = a.attrelid and n.contype = 'n'
                                         and n.conkey = array[a.attnum] and not n.convalidated)))
  select jsonb_agg(jsonb_build_object(
           'name', quote_ident(a.attname), 'type', format_type(base.type, -1),
           'cast', case when base.type <> a.atttypid then '::' || format_type(base.type, -1) else '' end,
           'collate', coalesce(' collate ' || nullif(i.indcollation[place], 0)::regcollation, ''),
           'nulls_first', (i.indoption[place] >> 1 # i.indoption[0]) & 1 = 1) || operators.by_symbol order by place)
  from pg_index i
  cross join generate_series(0, i.indnkeyatts - 1) place
  left join pg_attribute a on a.attrelid = i.indrelid and a.attnum = i.indkey[place]
  join pg_opclass c on c.oid = i.indclass[place]
  left join lateral (
    with recursive chain (type) as (
      select a.atttypid union all select t.typbasetype from chain join pg_type t on t.oid = chain.type)
    select type from chain join pg_type t on t.oid = chain.type where t.typtype <> 'd') base on true
  cross join lateral (
    select jsonb_object_agg(
      ('{<,<=,=,>=,>}'::text[])[case when (i.indoption[place] # i.indoption[0]) & 1 = 0 then m.amopstrategy
                                     else 6 - m.amopstrategy end],
      format('operator(%s.%s)', o.oprnamespace::regnamespace, o.oprname)) as by_symbol
    from pg_amop m join pg_operator o on o.oid = m.amopopr
    where m.amopfamily = c.opcfamily and m.amoplefttype = c.opcintype and m.amoprighttype = c.opcintype
      and m.amopstrategy between 1 and 5) operators
  where i.indrelid = relation and i.indisunique and i.indisvalid and i.indpred is null
  group by i.indexrelid, i.indisprimary, i.indnkeyatts
  having bool_and(a.attname is not null and a.attname not in (select attname from nullable)
                  and c.opcmethod = (select oid from pg_am where amname = 'btree'))
  order by i.indisprimary desc, i.indnkeyatts, i.indexrelid;
end
$$;
call wake._pin_plans('_keys_of');

create or replace function wake._key_columns(key jsonb) returns text
language sql immutable
return (select string_agg(part ->> 'name', ', ' order by place)
        from jsonb_array_elements(key) with ordinality parts (part, place));

-- These two turn a value into text and back. Their settings keep those of any session out of it. The second is
-- declared immutable so that the planner sees each bound as a constant, and can leave partitions out.
create or replace function wake._key_text(value anyelement) returns text
language sql stable set search_path = pg_catalog, pg_temp set datestyle = 'ISO, YMD' set intervalstyle = 'iso_8601'
set timezone = 'UTC' set extra_float_digits = 3 set bytea_output = 'hex' set lc_monetary = 'C' as $$
  select format('%s', value)
$$;

create or replace function wake._key_value(stored text, of_type anyelement) returns anyelement
language plpgsql immutable set search_path = pg_catalog, pg_temp set lc_monetary = 'C' set array_nulls = on as $$
begin
  of_type := stored;
  return of_type;
end
$$;

-- One column's value in $1, as SQL.
create or replace function wake._bound(part jsonb, place int) returns text
language sql stable
return format('(wake._key_value($1[%s], null::%s)%s)', place, part ->> 'type', part ->> 'collate');

create or replace function wake._compared(part jsonb, prefix text, symbol text, place int) returns text
language sql stable
return format('%s%s%s %s %s', prefix, part ->> 'name', part ->> 'cast', part ->> symbol, wake._bound(part, place));

-- The range after one position and up to another, as conditions in the order of the walk. $1 must be up_to || after.
-- Each is one stretch of the index. A comparison of rows would be shorter, but before PostgreSQL 18 its scan does not
-- stop until the first column changes, and it cannot follow an index with mixed directions.
create or replace function wake._stretches(key jsonb, after text[], up_to text[], prefix text) returns text[]
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  columns constant int := jsonb_array_length(key);
  parting int := 1;  -- the first column in which the two positions differ
  is_equal boolean;
  stretches text[];
  equal_to_after text[] := array[''];  -- for each column, that those before it have that position's values
  equal_to_up_to text[] := array[''];
begin
  while after is not null and parting < columns loop
    -- Different texts can be one value, as 1.0 and 1.00 are.
    execute format('select %s %s %s', wake._bound(key -> parting - 1, parting), key -> parting - 1 ->> '=',
                   wake._bound(key -> parting - 1, columns + parting)) into is_equal using up_to || after;
    exit when not is_equal;
    parting := parting + 1;
  end loop;
  for place in 1..columns loop
    equal_to_after[place + 1] :=
      equal_to_after[place] || wake._compared(key -> place - 1, prefix, '=', columns + place) || ' and ';
    equal_to_up_to[place + 1] :=
      equal_to_up_to[place] || wake._compared(key -> place - 1, prefix, '=', place) || ' and ';
  end loop;

  for place in reverse columns..parting + 1 loop
    exit when after is null;
    stretches := stretches || (equal_to_after[place] || wake._compared(key -> place - 1, prefix, '>', columns + place));
  end loop;
  for place in parting..columns loop
    stretches := stretches || concat(
      equal_to_up_to[place],
      case when place = parting and after is not null
           then wake._compared(key -> place - 1, prefix, '>', columns + place) || ' and ' end,
      wake._compared(key -> place - 1, prefix, case when place = columns then '<=' else '<' end, place));
  end loop;
  return stretches;
end
$$;

create or replace function wake._range_condition(key jsonb, after text[], up_to text[], prefix text) returns text
language sql stable
return '(' || array_to_string(wake._stretches(key, after, up_to, prefix), ' or ') || ')';

-- A query for the position of one row that meets a condition: the one after $2 others, in the walk's order or
-- against it.
create or replace function wake._position_query(relation regclass, key jsonb, condition text, backwards boolean)
returns text
language sql stable set search_path = pg_catalog, pg_temp as $$
  select format('select array[%s] from (select %s from %s where %s order by %s offset $2 limit 1) found',
    string_agg(format('wake._key_text(%s)', part ->> 'name'), ', ' order by place), wake._key_columns(key), relation,
    condition,
    string_agg(format('%s%s%s using %s nulls %s', part ->> 'name', part ->> 'cast', part ->> 'collate',
                      part ->> case when backwards then '>' else '<' end,
                      case when (part -> 'nulls_first')::boolean <> backwards then 'first' else 'last' end),
               ', ' order by place))
  from jsonb_array_elements(key) with ordinality parts (part, place)
$$;
