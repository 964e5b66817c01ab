-- Who scans, and how long each may be silent before it counts as gone.
--
-- A daemon declares that, with the scan's argument poll. So may a heartbeat. One that does not calls every so often,
-- often under a new name, and its rhythm is learnt from the gaps between scans. The hidden columns of wake.runners are:
--
--   _poll                     the longest pause that it has declared
--   _gap, _gap_seen_at        the longest recent gap that counts as normal, and when one like it was seen
--   _last_gap, _last_gap_at   the latest gap of a minute or more, normal or not, and when it ended
--   _steady                   two such gaps in a row have been alike, so it is a heartbeat
--   _stands_in                it may be just a sweep by hand beside a daemon, and has only that daemon's patience
--   _has_signed_off           it has exited in good order, at its last_scan_at
--   _only_owner               it is this role's wake.work
--   _role, _trusted_owners    whose shell and HTTP jobs it may run
--   _place                    the database that it scanned, which tells its row from a copy of it

create or replace function wake._patience(runner wake.runners) returns interval
language sql immutable
return coalesce(case when runner._has_signed_off then interval '30 seconds' end, 3 * runner._poll + interval '1 minute',
                runner._stands_in, 2 * runner._gap + interval '5 minutes');

create or replace function wake._runner_key(runner text, kinds text[], queues text[], only_owner text) returns text
language sql stable
return encode(sha256(convert_to(row(runner, kinds, queues, only_owner)::text, 'UTF8')), 'hex');

-- A restored copy has another oid, and a cloned server has another start.
create or replace view wake._here as
select oid::text || '/' || extract(epoch from pg_postmaster_start_time())::text as place
from pg_database where datname = current_database();

-- Brings a runner's rhythm up to date with a scan at this moment. Until a gap is seen, half an hour is assumed.
create or replace function wake._learn_gap(runner wake.runners, moment timestamptz) returns wake.runners
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  guess constant interval := interval '30 minutes';
  gap interval := least(greatest(moment - runner.last_scan_at, interval '0'), interval '24 hours');
  is_first boolean := runner._gap = guess and runner._last_gap is null and gap >= '1 minute';
  is_repeat boolean := gap >= '1 minute' and gap between runner._last_gap / 2 and runner._last_gap * 2
                       and runner.last_scan_at - runner._last_gap_at < 2.5 * runner._last_gap;
begin
  if runner._gap is null then
    runner._gap := guess;
    runner._gap_seen_at := moment;
  elsif gap > 2 * runner._gap + interval '5 minutes' and not is_first and is_repeat is not true then
    runner._gap_seen_at := moment;  -- one such silence is an outage, not a new rhythm
  elsif is_first or gap >= runner._gap or moment - runner._gap_seen_at >= 2.5 * runner._gap then
    runner._gap := gap;
    runner._gap_seen_at := moment;
  end if;
  if gap >= '1 minute' then
    runner._last_gap := gap;
    runner._last_gap_at := moment;
  end if;
  runner._steady := (runner._steady or is_repeat) is true;
  return runner;
end
$$;

create or replace function wake._note_scan(key text, runner text, kinds text[], queues text[], only_owner text,
  poll interval, trusted_owners name[], moment timestamptz)
returns void
language plpgsql as $$
#variable_conflict use_variable
declare
  known wake.runners;
  stands_in interval;
begin
  if not pg_try_advisory_xact_lock('wake.runners'::regclass::oid::int, hashtext(key)) then
    return;  -- another scan by the same name is writing its row
  end if;
  select * into known from wake.runners r where r._key = key for no key update skip locked;
  if not found then
    if exists (select from wake.runners r where r._key = key) then
      return;  -- a user has locked its row
    end if;
    -- A new name takes over the rhythm of the last runner that served the same jobs.
    select * into known from wake.runners r
    where (r.kinds, r.queues, r._only_owner, r._poll) is not distinct from (kinds, queues, only_owner, null)
    order by r.last_scan_at desc limit 1;
    with gone as (
      delete from wake.runners where _key in (
        select r._key from wake.runners r
        where r.last_scan_at < moment - interval '24 hours' - wake._patience(r) for update skip locked)
      returning runners.runner)
    delete from wake._failed_logins f where f.runner in (select gone.runner from gone) and f.runner <> runner;
  end if;

  known := wake._learn_gap(known, moment);
  if poll is null and not known._steady then
    stands_in := (select min(wake._patience(r)) from wake.runners r
                  where r._poll is not null and r._key <> key and (r.kinds && kinds) is not false
                    and (r.queues && queues) is not false);
  end if;
  insert into wake.runners (runner, kinds, queues, last_scan_at, first_scan_at, _key, _only_owner, _poll, _gap,
    _gap_seen_at, _last_gap, _last_gap_at, _steady, _stands_in, _role, _trusted_owners, _place)
  values (runner, kinds, queues, moment, moment, key, only_owner, wake._elapsed(poll), known._gap, known._gap_seen_at,
          known._last_gap, known._last_gap_at, known._steady, stands_in, wake._caller(), trusted_owners,
          (select place from wake._here))
  on conflict on constraint runners_pkey do update
  set (last_scan_at, _poll, _gap, _gap_seen_at, _last_gap, _last_gap_at, _steady, _stands_in, _role, _trusted_owners,
       _place, _has_signed_off)
    = (excluded.last_scan_at, excluded._poll, excluded._gap, excluded._gap_seen_at, excluded._last_gap,
       excluded._last_gap_at, excluded._steady, excluded._stands_in, excluded._role, excluded._trusted_owners,
       excluded._place, null);
exception when others then
  raise warning 'this scan could not be noted in wake.runners: %', wake._first_line(sqlerrm);  -- its claims stand
end
$$;

-- A runner that scans for fewer kinds for a while has several rows.
create or replace function wake.sign_off(runner text, kinds text[] default null, queues text[] default null)
returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_variable
begin
  update wake.runners r set _has_signed_off = true, last_scan_at = wake.now()
  where r.runner = runner and (kinds is null or r.kinds <@ kinds) and r.queues is not distinct from queues
    and r._only_owner is null and r._has_signed_off is not true
    and r.last_scan_at >= wake.now() - wake._patience(r);
end
$$;
comment on function wake.sign_off is
  'For runners: says that this one has exited. Its jobs have no runner if none takes them over within 30 seconds.';
