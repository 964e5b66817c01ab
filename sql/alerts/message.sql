-- An alert's news as a message: JSON with a text for people, and the lists "new" and "resolved".

-- Users' text for a chat or a mail, cut to a width. It stands on one line between backticks, and cannot close them.
-- Slack's own characters are escaped. An at sign is parted from the word after it, so that it mentions nobody, and a
-- Markdown link from its address, for a service that gives backticks no meaning.
create or replace function wake._inert(value text, width int) returns text
language sql stable
return '`' || regexp_replace(regexp_replace(
    replace(replace(replace(replace(replace(replace(
      left(value, width), E'\\"', '"'), '&', '&amp;'), '<', '&lt;'), '>', '&gt;'), '`', ''''), '](', '] ('),
    E'[\\x01-\\x1f\\x7f]', ' ', 'g'), E'(?<![[:alnum:]])@(?!daily'')(?=\\w)', '@ ', 'g')
  || case when length(value) > width then '...`' else '`' end;

create or replace function wake._subject_in_words(item wake._alert_items, width int) returns text
language sql stable
return case when item.job_id is null then 'the database'
            when item.job_name is not null then 'job ' || wake._inert(item.job_name, width)
            else coalesce((select 'the delivery of alert ' || wake._inert(j.name, width) || ', '
                           from wake._alerts a join wake.jobs j on j.id = a.alert_id
                           where item.job_id in (a.delivery_id, a.test_id) limit 1), '')
                 || 'job ' || item.job_id::text end;

-- The part of the text for some jobs with one cause. items has the first three of them.
create or replace function wake._items_in_words(items wake._alert_items[], jobs bigint, hint text, is_new boolean,
  width int)
returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  item wake._alert_items := items[1];
  subjects text := concat((select string_agg(wake._subject_in_words(one, width), ', ') from unnest(items) one),
                          ' and ' || nullif(jobs - cardinality(items), 0) || ' more');
  -- The text escapes ">", and a mail shows that as it is. This older way to name an argument can still be pasted.
  fix text := regexp_replace(coalesce(hint, item.hint), ', (in_turn|scheduled_for) => ', E', \\1 := ');
begin
  if not is_new then
    return concat('- ', item.outcome, ': ', subjects, ' (', item.problem, ')', ': ' || wake._outcome_in_words(item));
  end if;
  return concat('- ', item.problem, ': ', case when jobs > 1 then jobs || ' jobs with one cause: ' end, subjects,
                case when not item.is_present then format(' (%s since)', item.outcome)
                     when item.settles_after is not null then ' (it has come back)' end,
                E'\n  ' || wake._inert(item.detail, width),
                case when item.is_present then E'\n  Fix: ' || wake._inert(fix, width) end);
end
$$;

-- An item's entry in a list. One that has ended without being mended says what happened, in place of its problem.
create or replace function wake._item_as_entry(item wake._alert_items, is_new boolean) returns jsonb
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  what_happened text := case when not is_new then wake._outcome_in_words(item) end;
begin
  return jsonb_build_object(
      'job_id', item.job_id, 'job_name', item.job_name, 'problem', item.problem,
      'detail', coalesce(what_happened, item.detail, 'it is one of many jobs with this problem'),
      'hint', coalesce(case when what_happened is null then item.hint end, format('select wake.why(%s);', item.job_id)))
    || case when is_new then '{}' else jsonb_build_object('outcome', item.outcome) end;
end
$$;

-- One of the two lists, with 100 entries at most, and its part of the text, which shows a few causes. Each code gets
-- its turn, so that a flood of one hides no other. The text leaves out that a job gave up if it says it is failing.
create or replace function wake._news_section(alert_id bigint, is_new boolean, shown int, width int,
  out entries jsonb, out lines text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
declare
  total bigint;
  left_out bigint;
  all_mended boolean;
begin
  with news as (
    select i as item, i.problem, j.kind, j.queue,
           i.problem = 'gave_up' and count(*) filter (where i.problem = 'failing') over (partition by i.subject) > 0
             as is_repeat,
           row_number() over (partition by i.problem order by i.detail is null, i.job_id) as turn,
           coalesce(case when i.problem not in ('failing', 'gave_up', 'no_runner') then null
                         when is_new and i.is_present then wake._cause_of(i.problem, j)
                         else row(i.outcome, i.replaced_by, case when is_new then wake._pattern_of(i.detail) end)::text
                    end, 'job ' || i.subject) as cause
    from wake._alert_items i left join wake.jobs j on j.id = i.job_id
    where i.alert_id = alert_id and case when is_new then i.is_untold else i.outcome is not null end),
  causes as (
    select n.problem, (array_agg(n.item order by n.turn))[: case when width < 200 then 1 else 3 end] as items,
           count(*) as jobs, array_agg(distinct n.kind) as kinds, array_agg(distinct n.queue) as queues,
           row_number() over (partition by n.problem order by min(n.turn)) as turn
    from news n where not n.is_repeat group by n.problem, n.cause),
  told as (select * from causes c order by c.turn, array_position(wake._news_codes(), c.problem) limit shown)
  select (select coalesce(jsonb_agg(wake._item_as_entry(n.item, is_new)), '[]')
          from (select * from news order by is_repeat, turn, array_position(wake._news_codes(), news.problem)
                limit 100) n),
         (select string_agg(wake._items_in_words(t.items, t.jobs, (
                   select wake._hint_for_all(t.problem, j, t.kinds, t.queues) from wake.jobs j
                   where j.id = (t.items[1]).job_id and t.jobs > 1 and is_new), is_new, width), E'\n') from told t),
         count(*) filter (where not is_repeat), count(*) filter (where not is_repeat) - (select sum(jobs) from told),
         bool_and((item).outcome = 'mended')
  into entries, lines, total, left_out, all_mended
  from news;

  lines := format(case when is_new then '%s new %s:' when all_mended then '%s resolved %s:'
                       else '%s %s no longer listed:' end, total,
                  case when total = 1 then 'problem' else 'problems' end)
    || E'\n' || lines || case when left_out > 0 then format(E'\n- and %s more', left_out) else '' end;
end
$$;

create or replace function wake._message(words text, new jsonb, resolved jsonb) returns jsonb
language sql stable
return jsonb_build_object(
  'text', format(E'pgwake, in database %s\n%s', wake._inert(current_database()::text, 63), words),
  'new', new, 'resolved', resolved);

-- NULL if there is no news. Discord refuses a text of over 2,000 characters, and would do so at every check. So the
-- text for a body of the alert's own is shortened until it has 1,800 bytes at most. The last size always fits.
create or replace function wake._news_message(alert wake.jobs) returns jsonb
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  size record;
  new record;
  resolved record;
  message jsonb;
begin
  for size in select * from (values (5, 2000), (5, 200), (3, 200), (1, 200), (1, 40)) s (shown, width) loop
    new := wake._news_section(alert.id, true, size.shown, size.width);
    resolved := wake._news_section(alert.id, false, size.shown, size.width);
    exit when num_nonnulls(new.lines, resolved.lines) = 0;
    message := wake._message(concat_ws(E'\n', new.lines, resolved.lines), new.entries, resolved.entries);
    exit when wake._own_body(alert) is null or octet_length(message ->> 'text') <= 1800;
  end loop;
  return message;
end
$$;
