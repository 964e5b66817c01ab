-- An alert is a job of the kind wake.alert. Its schedule says how often it is checked, and its command and queue are
-- those of its deliveries. Its args hold the rest: kind, args, jobs, problems and remind, as wake.alert takes them.

-- Every code of wake.problems, the most fundamental first.
create or replace function wake._problem_codes() returns text[]
language sql immutable
return '{paused,triggers_disabled,sequence_behind,broken_flow,invalid_schedule,unscheduled,missing_owner,stale,
         queue_paused,no_runner,cannot_run,clock_jump,long_running,blocked,overdue,always_skipped,interrupted,failing,
         alert_paused,old_transaction,cannot_prune}'::text[];

-- The codes that an alert can tell of.
create or replace function wake._news_codes() returns text[]
language sql immutable
return wake._problem_codes() || '{gave_up,skipped,missed,gate_open}'::text[];

create or replace function wake._alert_codes(alert wake.jobs) returns text[]
language sql stable
return case when jsonb_typeof(alert.args -> 'problems') = 'array'
            then array(select jsonb_array_elements_text(alert.args -> 'problems')) else wake._news_codes() end;

-- The HTTP body that an alert's args give in place of the usual one. NULL if they give none.
create or replace function wake._own_body(alert wake.jobs) returns jsonb
language sql immutable
return case when alert.args ->> 'kind' = 'http' then nullif(alert.args #> '{args,body}', 'null') end;

-- A JSON value with {text} replaced in each of its strings. Keys stay as they are.
create or replace function wake._with_text(template jsonb, words text) returns jsonb
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return case jsonb_typeof(template)
    when 'string' then to_jsonb(replace(template #>> '{}', '{text}', words))
    when 'array' then (select coalesce(jsonb_agg(wake._with_text(e.value, words) order by e.ordinality), '[]')
                       from jsonb_array_elements(template) with ordinality e)
    when 'object' then (select coalesce(jsonb_object_agg(e.key, wake._with_text(e.value, words)), '{}')
                        from jsonb_each(template) e)
    else template end;
end
$$;

-- A body that is one string is sent as it is. If its Content-Type makes it JSON or a form, the text is escaped to suit.
create or replace function wake._text_for_body(args jsonb, words text) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  content_type text;
begin
  if jsonb_typeof(args -> 'body') = 'string' and jsonb_typeof(args -> 'headers') = 'object' then
    content_type := (select max(lower(h.value collate "C")) from jsonb_each_text(args -> 'headers') h
                     where lower(h.key collate "C") = 'content-type');
  end if;
  return case when content_type like '%json%' then left(substr(to_json(words)::text, 2), -1)
              when content_type like '%x-www-form-urlencoded%'
                then regexp_replace(encode(convert_to(words, 'UTF8'), 'hex'), '..', E'%\\&', 'g')
              else words end;
end
$$;

-- The one-off that would deliver a message. Each kind gets the message in the way that it takes any input.
-- It has no retries, because the next check tries again, with the news that has come in meanwhile.
create or replace function wake._delivery(alert wake.jobs, message jsonb) returns wake.jobs
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  delivery wake.jobs := alert;
  args jsonb := coalesce(alert.args -> 'args', '{}');
  words text := coalesce(message ->> 'text', '');
begin
  delivery.kind := alert.args ->> 'kind';
  delivery.args := args || case delivery.kind
    when 'http' then jsonb_build_object(
      'body', coalesce(wake._with_text(wake._own_body(alert), wake._text_for_body(args, words)), message))
    when 'shell' then jsonb_build_object(
      'stdin', coalesce(wake._with_text(nullif(args -> 'stdin', 'null'), words), to_jsonb(words || E'\n')))
    else jsonb_build_object('alert', message) end;
  -- A delivery that hangs would hold back all later news. But wake.work runs no job that has a timeout.
  delivery.timeout := case when delivery.kind <> 'sql' then interval '1 minute' end;
  delivery.max_retries := 0;
  return delivery;
end
$$;

create or replace function wake._check_alert_filters(alert wake.jobs) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  pattern text := alert.args ->> 'jobs';
  unknown text[] := array(select unnest(wake._alert_codes(alert)) except select unnest(wake._news_codes()));
begin
  if pattern is null or length(pattern) > 500 or (length(pattern) - length(rtrim(pattern, E'\\'))) % 2 = 1 then
    perform wake._refuse(format('jobs %s is not a LIKE pattern of up to 500 characters', wake._quote(pattern)),
      'Write % for all jobs, or billing-% for those whose names start with billing-.');
  elsif cardinality(unknown) > 0 or cardinality(wake._alert_codes(alert)) = 0 then
    perform wake._refuse(case when cardinality(unknown) = 0 then 'problems is empty'
                              else format('problem %s is not known', wake._quote(unknown[1])) end,
      format('Give NULL for all, or some of: %s.', array_to_string(wake._news_codes(), ', ')));
  elsif alert.args ->> 'remind' is not null then
    perform wake._check_duration((alert.args ->> 'remind')::interval, 'remind', '1 millisecond');
  end if;
end
$$;

create or replace function wake._check_alert(job wake.jobs, old wake.jobs) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  delivery wake.jobs := wake._delivery(job, '{"text": ""}');
begin
  if job.kind <> old.kind then
    perform wake._refuse(
      format('job %s is %s', wake._label(old),
             case when old.kind = 'wake.alert' then 'an alert' else 'an ordinary job, not an alert' end),
      'Choose another name, or unschedule that job first.');
  elsif (job.name, job.schedule, job.command, job.args) is not distinct from
        (old.name, old.schedule, old.command, old.args) then
    return;
  elsif job.name is null or job.schedule is null or (delivery.kind not in ('wake.alert', 'wake.gate')) is not true then
    perform wake._refuse('kind "wake.alert" is reserved for alerts', 'To make one, call wake.alert.');
  elsif jsonb_typeof(job.args -> 'args') <> 'object' or octet_length((job.args -> 'args')::text) > 65536 then
    perform wake._refuse(format('args %s are not a JSON object of up to 64 kB', wake._quote(job.args ->> 'args')),
      'An alert adds its message to them.');
  end if;
  perform wake._check_work(delivery, null), wake._check_alert_filters(job);
end
$$;

-- Gives an alert its row in wake._alerts. A paused alert is found by that row, since no index has the disabled jobs.
create or replace function wake._remember_alert(alert wake.jobs) returns void
language plpgsql as $$
begin
  insert into wake._alerts (alert_id, events_since) values (alert.id, alert.created_at) on conflict do nothing;
end
$$;

-- Forgets what a deleted alert has told, and drops its deliveries unless they are under way.
create or replace function wake._forget_alert(alert_id bigint) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  state wake._alerts;
begin
  delete from wake._alert_items i where i.alert_id = _forget_alert.alert_id;
  delete from wake._alerts a where a.alert_id = _forget_alert.alert_id returning * into state;
  delete from wake.jobs where id in (state.delivery_id, state.test_id) and status in ('pending', 'failed');
end
$$;
