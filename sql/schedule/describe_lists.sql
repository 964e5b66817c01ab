-- Lists for wake.describe: the values of a mask, and how they are written in English.
-- These are PL/pgSQL, which keeps its plans. A SQL function with a query in it would be planned again for each call.

-- The positions of a mask's set bits between two bounds, in order.
create or replace function wake._bits(mask bigint, low int, high int) returns int[]
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
  return array(select place from generate_series(low, high) place where (mask >> place) & 1 = 1 order by place);
end
$$;

-- The distance between evenly spaced values; NULL if they are uneven, or if there is only one.
create or replace function wake._spacing(numbers int[]) returns int
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
  return (select min(numbers[i] - numbers[i - 1]) from generate_series(2, cardinality(numbers)) i
          having count(distinct numbers[i] - numbers[i - 1]) = 1);
end
$$;

-- Groups consecutive values: 1, 2, 3 and 7 are the stretches 1 to 3, and 7 to 7.
create or replace function wake._unbroken_ranges(numbers int[]) returns table (first int, last int)
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
begin
  return query
  select min(number), max(number) from unnest(numbers) with ordinality n (number, place) group by number - place;
end
$$;

-- "a", "a and b" or "a, b and c". NULLs are left out, and an empty list is NULL.
create or replace function wake._listed(items text[]) returns text
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
  kept text[] := array_remove(items, null);
  n int := cardinality(kept);
begin
  return case when n > 1 then array_to_string(kept[1:n - 1], ', ') || ' and ' else '' end || kept[n];
end
$$;

create or replace function wake._ordinal(number int) returns text
language sql immutable
return number::text || case when number in (1, 21, 31) then 'st' when number in (2, 22) then 'nd'
                            when number in (3, 23) then 'rd' else 'th' end;

-- Values as the items of a list, such as "1", "2" and "5 to 9". Value n is called names[n], or else n. A step is
-- spelled out, since "every 7 minutes" would be untrue of */7 at the end of each hour.
create or replace function wake._items(numbers int[], names text[] default null) returns text[]
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
  words text[] := array(select coalesce(names[n], n::text) from unnest(numbers) n order by n);
begin
  if cardinality(numbers) > 9 and wake._spacing(numbers) > 1 then
    return words[1:3] || ('so on to ' || words[cardinality(words)]);
  end if;
  return array(
    select words[array_position(numbers, n)]
           || case when last - first > 1 then ' to ' || words[array_position(numbers, last)] else '' end
    from wake._unbroken_ranges(numbers), generate_series(first, case when last - first > 1 then first else last end) n
    order by n);
end
$$;
