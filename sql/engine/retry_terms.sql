-- What a runner knows about the retry of a live run: that it must wait, as a server's Retry-After asks, or that it
-- would do harm. The runner says so before it reports the run, and engine/settle.sql takes it into account.

create or replace function wake._set_retry_terms(run_id bigint, not_before timestamptz, forbidden_because text)
returns void
language plpgsql as $$
#variable_conflict use_variable
begin
  delete from wake._retry_terms where ctid = any(array(
    select t.ctid from wake._retry_terms t
    where (select j._run_id from wake.jobs j where j.id = t.job_id) is distinct from t.run_id for update skip locked));

  insert into wake._retry_terms as t
  select l.run_id, l.job_id, not_before, left(forbidden_because, 1000) from wake._leases l where l.run_id = run_id
  on conflict on constraint _retry_terms_pkey do update
  set not_before = coalesce(excluded.not_before, t.not_before),
      forbidden_because = coalesce(excluded.forbidden_because, t.forbidden_because);
end
$$;

create or replace function wake.delay_retry(run_id bigint, delay interval) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if delay is null then
    perform wake._refuse('wake.delay_retry needs a delay', 'Say how long the retry must wait, as in ''2 minutes''.');
  end if;
  perform wake._set_retry_terms(run_id, wake.now() + least(wake._elapsed(delay), '24 hours'), null);
end
$$;
comment on function wake.delay_retry is
  'For runners: if this live run fails, its retry waits at least this long from now, up to a day.';

create or replace function wake.forbid_retry(run_id bigint, reason text) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if coalesce(reason, '') = '' then
    perform wake._refuse('wake.forbid_retry needs a reason', 'Say what harm another attempt would do.');
  end if;
  perform wake._set_retry_terms(run_id, null, reason);
end
$$;
comment on function wake.forbid_retry is
  'For runners: unless this live run succeeds, its occurrence is given up, with this reason.';
