-- The triggers of wake.queues. engine/places.sql enforces its limits.

create or replace function wake._on_queue() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if new is not distinct from old then
    return new;  -- a scan has written the row only to take its turn
  elsif tg_op <> 'DELETE' then
    perform wake._check_label(new.name, 'name', 100);
    if new.max_running not between 1 and 100000 then
      perform wake._refuse(format('max_running %s is out of range', wake._quote(new.max_running::text)),
        'Give a number from 1 to 100000, or NULL for no limit. To stop the queue, set paused = true.');
    end if;
  end if;
  perform wake._wake_runners();
  return coalesce(new, old);
end
$$;

create or replace trigger c_queue before insert or update or delete on wake.queues
for each row execute function wake._on_queue();
