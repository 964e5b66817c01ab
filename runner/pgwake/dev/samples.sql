-- The sample jobs that the page of `pgwake dev` offers. Adding them twice does no harm.

-- A flow. sample-on-failure runs only if a job before it gives up, so it is usually skipped.
select wake.schedule('sample-import', 'every 30 seconds', 'select pg_sleep(0.5 + random())');
select wake.schedule('sample-orders', after => '{sample-import}', command => 'select pg_sleep(2 + 3 * random())');
select wake.schedule('sample-users', after => '{sample-import}', command => 'select pg_sleep(1 + random())');
select wake.schedule('sample-report', after => '{sample-orders,sample-users}', command => 'select pg_sleep(2)');
select wake.schedule('sample-on-failure', after => '{sample-report}', run_when => 'failed',
                     command => 'select ''a real job would tell somebody''');
select wake.requeue('sample-import');

select wake.schedule('sample-flaky', 'every 10 seconds', retry_delay => '2 seconds', command => $job$do $$
begin
  perform pg_sleep(random() / 2);
  if random() < 0.25 then
    raise exception 'the sample failed, as it does one time in four';
  end if;
end
$$$job$);

-- A calendar, and a queue that runs one job at a time.
insert into wake.blackouts (calendar, starts, ends, note)
select 'sample-maintenance', start, start + interval '4 hours', 'Moving to a new server'
from date_trunc('hour', (wake.now() at time zone 'UTC') + interval '6 hours') start
where not exists (select from wake.blackouts where calendar = 'sample-maintenance');
insert into wake.queues (name, max_running) values ('sample-upkeep', 1) on conflict do nothing;

select wake.schedule('sample-analyze', '0 * * * *', 'analyze', queue => 'sample-upkeep',
                     skip_during => '{sample-maintenance}');
select wake.schedule('sample-vacuum', '0 3 * * *', 'vacuum', queue => 'sample-upkeep');
select wake.schedule('sample-digest', '30 7 * * mon-fri', 'select wake.scheduled_date()', timezone => 'Europe/Berlin');

-- A data migration. It is slowed down, so that it is under way for some ten minutes.
create table if not exists public.sample_prices (id int primary key, cents int not null, euros numeric);
insert into public.sample_prices select id, id % 10000 from generate_series(1, 60000) id on conflict do nothing;
select wake.in_batches('sample-fill-euros', 'public.sample_prices',
                       'update public.sample_prices set euros = cents / 100.0 where {batch}',
                       max_rows => 100, sleep => '1 second');
