-- The triggers of wake.queues. engine/places.sql enforces its limits.

create or replace function wake._check_hours(queue wake.queues) returns void
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
  line constant text := wake._normalise(queue.open_during);
begin
  if line !~ '^[0-9*][^ ]*( [^ ]+){4}$' then
    perform wake._refuse(format('open_during %s is not a cron line of five fields', wake._quote(queue.open_during)),
      'Name the minutes in which runs may start, as in "* 0-6,20-23 * * *".');
  end if;
  perform wake._slot_after(queue.open_during, queue.timezone, wake.now(), null);
  if line ~ '^[0-9]+ ' then
    raise warning 'open_during % names only one minute of an hour', wake._quote(queue.open_during)
      using hint = 'For whole hours, start it with *.';
  end if;
end
$$;

create or replace function wake._on_queue() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if new is not distinct from old then
    return new;  -- a scan has written the row only to take its turn
  elsif tg_op <> 'DELETE' then
    perform wake._check_label(new.name, 'name', 100), wake._check_zone(new.timezone);
    if new.max_running not between 1 and 100000 then
      perform wake._refuse(format('max_running %s is out of range', wake._quote(new.max_running::text)),
        'Give a number from 1 to 100000, or NULL for no limit. To stop the queue, set paused = true.');
    elsif new.max_starts not between 1 and 1000000 then
      perform wake._refuse(format('max_starts %s is out of range', wake._quote(new.max_starts::text)),
        'Give a number from 1 to 1000000, or NULL for no limit. To stop the queue, set paused = true.');
    elsif (new.max_starts is null) <> (new.starts_per is null) then
      perform wake._refuse('a rate needs both max_starts and starts_per', 'Give both, as in 10 and ''1 minute''.');
    end if;
    perform wake._check_duration(new.starts_per, 'starts_per', '1 millisecond') where new.starts_per is not null;
    perform wake._check_hours(new) where new.open_during is not null;
  end if;
  if new.max_starts is null or new.name <> old.name then
    delete from wake._starts where queue = old.name;
  end if;
  perform wake._wake_runners();
  return coalesce(new, old);
end
$$;

create or replace trigger c_queue before insert or update or delete on wake.queues
for each row execute function wake._on_queue();
