-- wake.metrics: the state of the whole database in Prometheus' text format. Every runner reports the same figures.

create or replace function wake._sample(metric text, label text, value text, amount numeric) returns text
language sql immutable
return 'pgwake_' || metric || '{' || label || '="'
    || replace(replace(replace(value, E'\\', E'\\\\'), '"', E'\\"'), E'\n', E'\\n') || '"} ' || amount::text || E'\n';

create or replace function wake._gauge(metric text, help text, samples text) returns text
language sql stable
return format(E'# HELP pgwake_%1$s %2$s\n# TYPE pgwake_%1$s gauge\n%3$s', metric, help, samples);

create or replace function wake.metrics() returns text
language plpgsql stable set search_path = pg_catalog, pg_temp set plan_cache_mode = force_custom_plan set jit = off
set work_mem = '64MB' as $$
declare
  moment timestamptz := wake.now();
  job_groups wake._job_group[] := array(select g from wake._job_groups(null, moment) g);
  backlog text;
  lag text;
  problems text;
  runs text;
  successes text;
begin
  select string_agg(wake._sample('due_jobs', 'queue', queue, coalesce(jobs, 0)), '' order by queue),
         string_agg(wake._sample('oldest_due_seconds', 'queue', queue,
                                 coalesce(round(extract(epoch from moment - oldest), 3), 0)), '' order by queue)
  into backlog, lag
  from (select g.queue, sum(g.due) as jobs, min(nullif(g.first_start, '-infinity')) as oldest
        from unnest(job_groups) g where g.due > 0 group by 1) due
  full join (values ('default')) always (queue) using (queue);

  select string_agg(wake._sample('problems', 'problem', problem, coalesce(total, 0)), '' order by problem) into problems
  from unnest(wake._problem_codes()) problem
  left join (select f.problem, sum(f.jobs) as total from wake._findings(job_groups, null, moment, 0) f group by 1
             union all select d.problem, count(*) from wake._database_problems() d group by 1) counted using (problem);

  select string_agg(wake._sample('recent_runs', 'status', status, coalesce(total, 0)), '' order by status) into runs
  from unnest('{running,succeeded,failed,timed_out,lost,cancelled,snoozed,continued,skipped}'::text[]) status
  left join (select h.status, count(*) as total from wake.history h
             where h._kept_for is null and h.finished_at > moment - interval '15 minutes' group by 1
             union all select 'running', count(*) from wake._leases) counted using (status);

  select string_agg(wake._sample('job_last_success_timestamp_seconds', 'name', name,
           case when isfinite(last_succeeded_at) then round(extract(epoch from last_succeeded_at), 3) else 0 end), '')
  into successes
  from (select j.name, j.last_succeeded_at from wake.jobs j where j.name is not null and wake._recurs(j)
        order by j.name limit 10000) named;

  return wake._gauge('due_jobs', 'Jobs that are due and have not started.', backlog)
      || wake._gauge('oldest_due_seconds', 'How long the oldest due job has waited.', lag)
      || wake._gauge('problems', 'Findings of wake.problems.', problems)
      || wake._gauge('recent_runs', 'Runs that are live, or that ended in the last 15 minutes.', runs)
      || wake._gauge('job_last_success_timestamp_seconds',
           'When a named recurring job last succeeded, or 0. Only the first 10000 names are listed.', successes);
end
$$;
comment on function wake.metrics is 'The backlog, problems, recent runs and last successes, as Prometheus text.';
