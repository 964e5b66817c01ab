-- Problems, grouped by their cause: wake.failures, and the groups that pgwake check, alerts and the page show.

-- A text's first line, without what varies from one case to the next: quoted values, numbers, and ids in hex.
create or replace function wake._pattern_of(message text) returns text
language sql immutable
return regexp_replace(
  regexp_replace(split_part(left(message, 1000), E'\n', 1) collate "C",
                 E'"[^"]*"|(?<!\\w)''[^'']*''|`[^`]*`', '"', 'g'),
  E'\\m[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\\M|\\m(0x)?[0-9a-f]{7,}\\M|-?[0-9]+([.,:][0-9]+)*', '0', 'g');

-- The same for all jobs that have this problem for the same reason. NULL if only the problem's own words can tell.
-- A runner that has stopped is one cause, whatever it served.
create or replace function wake._cause_of(problem text, job wake.jobs) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return case when problem in ('failing', 'gave_up')
                then row(job.kind, job.queue, wake._pattern_of(job.last_error))::text
              when problem = 'no_runner' then coalesce((wake._last_runner(job)).runner, '')
              when problem in ('queue_paused', 'overdue') then job.queue
              when problem = 'missing_owner' then job.owner::text end;
end
$$;

-- When a job's latest failures with this error began and ended. The last thousand runs are read at most.
create or replace function wake._failing_between(job wake.jobs, out first_at timestamptz, out last_at timestamptz)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  run record;
begin
  for run in select r.error, r.finished_at from wake._latest_runs(job.id, 1000) r loop
    if run.error = job.last_error or wake._pattern_of(run.error) = wake._pattern_of(job.last_error) then
      first_at := run.finished_at;
      last_at := coalesce(last_at, run.finished_at);
    elsif last_at is not null then
      exit;
    end if;
  end loop;
  first_at := coalesce(first_at, job.updated_at);
  last_at := coalesce(last_at, job.updated_at);
end
$$;
call wake._pin_plans('_failing_between');

create or replace function wake._failures()
returns table (error text, kind text, queue text, jobs bigint, first_at timestamptz, last_at timestamptz,
               job_ids bigint[])
language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off set random_page_cost = 1 as $$
#variable_conflict use_column
begin
  return query
  select (array_agg(split_part(left(j.last_error, 1000), E'\n', 1) order by failing.last_at desc, j.id))[1],
         j.kind, j.queue, count(*), min(failing.first_at), max(failing.last_at), array_agg(j.id order by j.id)
  from wake.jobs j, wake._failing_between(j) failing
  where j.enabled and (wake._is_in_play(j) or wake._is_odd_if_finished(j)) and wake._is_failing(j)
  group by j.kind, j.queue, wake._cause_of('failing', j)
  order by count(*) desc, min(j.id);
end
$$;

create or replace view wake.failures as select * from wake._failures();

-- The fix for several jobs with one cause, of which this is one. NULL if its own fix is as good.
create or replace function wake._hint_for_all(problem text, job wake.jobs, kinds text[], queues text[]) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  job.queue := case when cardinality(queues) = 1 then job.queue else 'default' end;
  return case when problem = 'no_runner' then wake._runner_command(job, kinds)
              when problem in ('failing', 'gave_up') then
                format('select wake.retry(id, in_turn => true) from wake.failures, unnest(job_ids) id '
                       'where %s = any(job_ids); -- once the cause is mended', job.id) end;
end
$$;

-- One row for each cause: first those of the whole database, and then those of jobs, worst problem first. job_id is the
-- job that detail is about. Where only a problem's words tell its cause, its first thousand jobs are put into words,
-- and any others count with the first of them that has their kind, queue and owner.
create or replace function wake._causes()
returns table (problem text, cause text, jobs bigint, job_ids bigint[], kinds text[], queues text[], job_id bigint,
               job_name text, detail text, hint text)
language plpgsql stable set search_path = pg_catalog, pg_temp set jit = off set work_mem = '64MB'
set plan_cache_mode = force_custom_plan as $$
#variable_conflict use_column
declare
  moment timestamptz := wake.now();
  job_groups wake._job_group[] := array(select g from wake._job_groups(null, moment) g);
  finding record;
begin
  return query
  select d.problem, md5(d.detail), 0::bigint, '{}'::bigint[], '{}'::text[], '{}'::text[], null::bigint, null, d.detail,
         d.hint
  from wake._database_problems() d;

  for finding in
    select f.problem, f.listed, case when f.problem = 'blocked' then wake._blockers() end as blockers,
           case when wake._cause_of(f.problem, j) is null then f.listed[: 1000] else '{}' end as told_apart
    from wake._findings(job_groups, null, moment, 2000000000) f join wake.jobs j on j.id = f.listed[1]
    order by array_position(wake._problem_codes(), f.problem)
  loop
    return query
    with alike as (
      select j.kind, j.queue, min(j.id) as first_id, array_agg(j.id) as ids
      from unnest(finding.listed) listed (id) join wake.jobs j using (id)
      group by j.kind, j.queue, j.owner, case when j.id = any(finding.told_apart) then j.id end,
               case when finding.problem = 'failing' then left(j.last_error, 1000) end),
    keyed as materialized (
      select alike.*, coalesce(wake._cause_of(finding.problem, j), (
        select row(wake._pattern_of(words.detail), regexp_replace(words.hint, E'\\m' || abs(j.id) || E'\\M', '', 'g'))
        from wake._explain(finding.problem, j, moment, finding.blockers) words)::text) as cause
      from alike join wake.jobs j on j.id = alike.first_id),
    causes as (
      select cause, sum(cardinality(ids))::bigint as jobs, min(first_id) as first_id,
             array_agg(distinct kind) as kinds, array_agg(distinct queue) as queues
      from keyed group by cause),
    members as (select cause, array_agg(id) as ids from keyed, unnest(ids) id group by cause)
    select finding.problem, md5(c.cause), c.jobs, members.ids, c.kinds, c.queues, j.id, j.name, words.detail,
           coalesce(case when c.jobs > 1 then wake._hint_for_all(finding.problem, j, c.kinds, c.queues) end, words.hint)
    from causes c join members using (cause) join wake.jobs j on j.id = c.first_id,
         wake._explain(finding.problem, j, moment, finding.blockers) words
    order by c.jobs desc, c.first_id;
  end loop;
end
$$;
