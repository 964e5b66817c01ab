-- The backend of a live SQL run, and the backends whose locks it waits for.

-- Any session can take a run's name, so only one that may act as the run's owner counts. Parallel workers share their
-- leader's name. This calls none of pgwake's functions, so that a grant on wake.runs is enough to read that view.
create or replace view wake._backends as
select l.run_id,
       (select a.pid from pg_catalog.pg_stat_activity a
        where a.application_name = 'pgwake run ' || l.run_id and a.datname = current_database()
          and pg_has_role(a.usesysid, to_regrole(quote_ident(l.owner)), 'member')
        order by a.leader_pid is not null, a.backend_xid is null, a.pid limit 1) as pid
from wake._leases l;

create or replace function wake._backend_of(job wake.jobs) returns int
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return (select b.pid from wake._backends b where b.run_id = job._run_id and job.kind = 'sql');
end
$$;

-- As in: backend 4711 (role "app", application "psql", idle in transaction, which began 5 minutes ago).
-- PostgreSQL shows the state and the time only to that role, and to monitors. Its query may be secret.
create or replace function wake._backend_in_words(backend int) returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
begin
  return case when backend = 0 then 'a prepared transaction' else concat('backend ', backend, (
    select ' (' || nullif(concat_ws(', ', 'role ' || nullif(wake._quote(a.usename::text), 'NULL'),
      coalesce((select format('run %s of job %s', l.run_id, wake._label_of(l.job_id))
                from wake._backends b join wake._leases l using (run_id) where b.pid = backend limit 1),
               case when a.application_name <> '' then 'application ' || wake._quote(a.application_name) end),
      a.state,
      case when a.xact_start is not null
           then format('which began %s ago', wake._span(a.xact_start, wake.now())) end), '') || ')'
    from pg_stat_activity a where a.pid = backend)) end;
end
$$;

-- Both are NULL unless the job's live run waits for a lock. The hint names a backend that does not wait itself, if any.
create or replace function wake._lock_wait(job wake.jobs, out detail text, out hint text)
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  blockers int[] := array(select pid from unnest(pg_blocking_pids(wake._backend_of(job))) pid
                          group by pid order by pg_blocking_pids(pid) <> '{}', pid);
begin
  if blockers = '{}' then
    return;
  end if;
  detail := concat('waits for a lock behind ',
                   (select string_agg(wake._backend_in_words(pid), ' and ') from unnest(blockers[: 5]) pid),
                   ' and ' || nullif(greatest(cardinality(blockers) - 5, 0), 0) || ' more');
  hint := case when blockers[1] = 0 then 'select * from pg_prepared_xacts; -- commit it, or roll it back'
               else format('select pg_terminate_backend(%s); -- if that session may be ended; or let it finish',
                           blockers[1]) end;
end
$$;
