-- How each problem of an alert has ended, and whether it keeps coming back. See sql/observe/alert_news.sql.
-- It can be applied twice, because a schema-only copy may have lost the record of it.

-- Whatever uses wake._alert_items has read wake.jobs first, so these locks cover that table too.
select wake._lock_for_upgrade(tables_change => true);

alter table wake._alert_items
  add if not exists appeared_at timestamptz,
  add if not exists gone_at timestamptz,
  add if not exists settles_after interval,
  add if not exists outcome text,
  add if not exists replaced_by text;

-- A problem that has gone, but has not been told as gone, is opened again. The next check finds out how it ended.
update wake._alert_items i
set appeared_at = coalesce(i.told_at, now()),
    is_present = i.is_present or not exists (select from wake._alerts a join wake.jobs d on d.id = a.delivery_id
                                             where a.alert_id = i.alert_id and d.status = 'succeeded')
where i.appeared_at is null;
