-- wake.describe: a schedule in English. It reads the parsed masks and never the line, so it says what wake.next_slot
-- will do, even where that is not what the line's author meant.

-- "minute", "90 seconds" or "1 hour, 2 minutes and 3 seconds", to follow the word "every".
create or replace function wake._describe_period(seconds numeric) returns text
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
  units constant text[] := '{week,day,hour,minute,second}'::text[];
  lengths constant int[] := '{604800,86400,3600,60,1}'::int[];
  amount numeric;
  parts text[];
begin
  for unit in 1..5 loop
    amount := trim_scale(seconds / lengths[unit]);
    if seconds % lengths[unit] = 0 and amount <= 120 then
      return case when amount = 1 then units[unit] else format('%s %ss', amount, units[unit]) end;
    end if;
  end loop;
  for unit in 2..5 loop
    amount := case when unit = 5 then trim_scale(seconds) else div(seconds, lengths[unit]) end;
    seconds := seconds % lengths[unit];
    if amount > 0 then
      parts := parts || concat(amount, ' ', units[unit], case when amount <> 1 then 's' end);
    end if;
  end loop;
  return wake._listed(parts);
end
$$;

-- A time of day, from the hour and the seconds past it.
create or replace function wake._describe_clock(hour int, past int, with_seconds boolean) returns text
language sql immutable
return left(make_time(hour, past / 60, past % 60)::text, case when with_seconds then 8 else 5 end);

-- "minute 5", "minutes 5 and 20" or "every minute".
create or replace function wake._describe_field(unit text, numbers int[], possible int) returns text
language sql immutable
return case cardinality(numbers) when possible then 'every ' || unit
                                 when 1 then unit || ' ' || numbers[1]::text
                                 else unit || 's ' || wake._listed(wake._items(numbers)) end;

-- The seconds from each slot to the next while the hours match; NULL if that varies, as it does for */7.
create or replace function wake._even_gap(seconds int[], minutes int[]) returns int
language sql immutable
return case when cardinality(seconds) = 1 then 60 * wake._spacing(minutes || (minutes[1] + 60))
            when cardinality(minutes) = 60 then wake._spacing(seconds || (seconds[1] + 60)) end;

-- The times of day, in the first wording that fits them.
create or replace function wake._describe_times(cron wake._cron) returns text
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
  seconds int[] := wake._bits(cron.seconds, 0, 59);
  minutes int[] := wake._bits(cron.minutes, 0, 59);
  hours int[] := wake._bits(cron.hours, 0, 23);
  with_seconds boolean := seconds <> '{0}';
  in_a_day int := cardinality(seconds) * cardinality(minutes) * cardinality(hours);
  first_past int := minutes[1] * 60 + seconds[1];
  last_past int := minutes[cardinality(minutes)] * 60 + seconds[cardinality(seconds)];
  gap int := wake._even_gap(seconds, minutes);
  hour_step int := wake._spacing(hours);
begin
  if cardinality(hours) = 24 then
    if gap is not null and first_past = 0 then
      return 'every ' || wake._describe_period(gap) || case when gap = 3600 then ', on the hour' else '' end;
    end if;
  elsif gap = 3600 and in_a_day > 3 and 24 % hour_step = 0 then
    return format('every %s from %s to %s', wake._describe_period(hour_step * 3600),
      wake._describe_clock(hours[1], first_past, with_seconds),
      wake._describe_clock(hours[cardinality(hours)], first_past, with_seconds));
  elsif gap = 3600 or in_a_day <= 6 then
    return 'at ' || wake._listed(array(
      select wake._describe_clock(h, m * 60 + s, with_seconds)
      from unnest(hours) h, unnest(minutes) m, unnest(seconds) s order by h, m, s));
  elsif gap is not null and (select count(*) from wake._unbroken_ranges(hours)) <= 2 then
    return 'every ' || wake._describe_period(gap) || ' ' || wake._listed(array(
      select format('from %s to %s', wake._describe_clock(first, first_past, with_seconds),
                    wake._describe_clock(last, last_past, with_seconds))
      from wake._unbroken_ranges(hours) order by first));
  elsif gap is not null and first_past = 0 then
    return format('every %s during %s', wake._describe_period(gap), wake._describe_field('hour', hours, 24));
  end if;

  return 'at ' || concat_ws(' of ',
    case when with_seconds then wake._describe_field('second', seconds, 60) end,
    wake._describe_field('minute', minutes, 60),
    case when cardinality(minutes) < 60 or cardinality(hours) < 24 then wake._describe_field('hour', hours, 24) end);
end
$$;

-- The day-of-month field, such as "the 1st and 15th" or "the last day".
create or replace function wake._describe_dates(days bigint) returns text
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
  ordinals text[] := array(select wake._ordinal(day) from generate_series(1, 31) day);
begin
  return wake._listed(array[
    'the ' || wake._listed(wake._items(wake._bits(days, 1, 31), ordinals))]
    || array(select 'the weekday nearest the ' || ordinals[day] from unnest(wake._bits(days >> 32, 1, 31)) day)
    || case when (days >> 32) & 1 = 1 then 'the last weekday' end
    || case when days & 1 = 1 then 'the last day' end);
end
$$;

-- The day-of-week field, such as "Monday to Friday", "on Sundays" or "on the last Friday of the month".
create or replace function wake._describe_weekdays(weekdays bigint) returns text
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
  names constant text[] := '[0:7]={Sunday,Monday,Tuesday,Wednesday,Thursday,Friday,Saturday,Sunday}'::text[];
  weeks constant text[] := '{first,second,third,fourth,fifth,last}'::text[];
  -- Sunday comes last, unless it is set and Saturday is not: "Saturdays and Sundays", but "Sunday to Thursday".
  weekly text[] := wake._items(
    case when (weekdays >> 6) & 1 = 1 then wake._bits((weekdays & 127) | (weekdays << 7), 1, 7)
         else wake._bits(weekdays, 0, 6) end, names);
  monthly text := wake._listed(array(
    select format('the %s %s', weeks[place / 7], names[place % 7]) from unnest(wake._bits(weekdays, 7, 48)) place));
begin
  return wake._listed(array[
    case when weekly[1] like '% to %' then '' else 'on ' end
      || wake._listed(array(select item || case when item like '% to %' then '' else 's' end from unnest(weekly) item)),
    'on ' || monthly || ' of the month']);
end
$$;

-- The days and months; NULL if every day matches. The word "or" appears only where cron takes either day field.
create or replace function wake._describe_days(cron wake._cron) returns text
language plpgsql immutable set search_path = pg_catalog, pg_temp as $$
declare
  month_numbers int[] := wake._bits(cron.months, 1, 12);
  months text := case when cardinality(month_numbers) < 12 then wake._listed(wake._items(month_numbers,
    '{January,February,March,April,May,June,July,August,September,October,November,December}')) end;
  any_date boolean := cardinality(wake._bits(cron.days, 1, 31)) = 31;
  any_weekday boolean := cron.weekdays & 127 = 127;
  dates text := 'on ' || wake._describe_dates(cron.days);
  weekdays text := wake._describe_weekdays(cron.weekdays);
  days text;
begin
  if cron.either_day then
    days := format('%s of the month or %s', dates, weekdays)
      || case when any_date or any_weekday then ', which is every day' else '' end;
  elsif any_date and any_weekday then
    return 'every day in ' || months;
  elsif any_date then
    days := weekdays;
  elsif not any_weekday then
    days := format('%s, but only %s of the month', weekdays, dates);
  elsif cardinality(month_numbers) = 1 then
    return dates || ' of ' || months;
  else
    days := dates || ' of the month';
  end if;
  return concat_ws(', only in ', days, months);
end
$$;

create or replace function wake.describe(schedule text) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_generic_plan as $$
declare
  line text;
  period interval;
  cron wake._cron;
  times text;
begin
  if schedule is null then
    return null;
  elsif wake._slot_after(schedule, 'UTC', 'epoch', null) is null then  -- this also refuses what wake.next_slot refuses
    return 'only when it is requeued';
  end if;

  line := wake._normalise(schedule);
  period := wake._period(line, schedule);
  if period is not null then
    return format('every %s, counted from the first slot', wake._describe_period(extract(epoch from period)));
  end if;
  cron := wake._cron_parse(line, schedule);
  times := wake._describe_times(cron);
  return concat_ws(', ', times,
    coalesce(wake._describe_days(cron), case when times not like '%every %' then 'every day' end));
end
$$;
comment on function wake.describe is 'Says a cron line or an interval in English, as wake.next_slot reads it.';
