-- wake.in_batches, and the checks that any way of writing a batch job meets.

-- Checks a job's table, key and command as its owner. The rollback takes back the role, and the locks on the tables.
create or replace function wake._check_batch_job(job wake.jobs) returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  plan wake._batch_plan := wake._batch_plan_of(job.command, job.args);
  walk wake._walk := wake._walk_of(job);
  cannot_see_lag boolean;
begin
  if job.owner <> current_user then
    perform set_config('role', job.owner, true);
  end if;
  walk.checked_as := null;
  walk := wake._open_walk(plan, case when job._phase <> 'in_pass' or not wake._recurs(job) then walk end);
  cannot_see_lag := wake._cannot_see_lag();
  raise sqlstate 'WK003';
exception when sqlstate 'WK003' then
  if cannot_see_lag and plan.max_lag is not null then
    raise warning 'role % may not see how far behind the replicas are, so job % will not wait for them',
      wake._quote(job.owner), wake._label(job) using hint = format('grant pg_read_all_stats to %I;', job.owner);
  end if;
end
$$;

-- This runs as the writer, since planning a statement can run code. It leaves the check to the job's next run if that
-- code could be another role's, as an only_while or a search_path that it chose can be. It also does so if the owner
-- has yet to be given the write level.
create or replace function wake._on_batch_job() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
  if (case when tg_op = 'INSERT' then not wake._is_finished(new.status)
           else (new.kind, new.command, new.args) is distinct from (old.kind, old.command, old.args)
                and (new.owner = current_user
                     or (new.command <> old.command and new.args #>> '{in_batches,only_while}' is null
                         and new.args #>> '{in_batches,search_path}' is null)) end)
     and wake.may_write(new.owner) and wake.may_write(current_user) then
    perform wake._check_batch_job(new);
  end if;
  return null;
end
$$;

create or replace trigger h_batches after insert or update of kind, command, args on wake.jobs
for each row when (new.args ? 'in_batches' and new.kind = 'sql') execute function wake._on_batch_job();

create or replace function wake._in_batches(name text, relation regclass, command text, schedule text, options jsonb,
  queue text, after text[], owner name, schemas name[])
returns bigint
language plpgsql set search_path = pg_catalog, pg_temp set quote_all_identifiers = off as $$
#variable_conflict use_variable
declare
  job wake.jobs;
  path text := coalesce((select string_agg(quote_ident(schema), ', ' order by place)
                         from unnest(schemas) with ordinality listed (schema, place) where schema !~ '^pg_temp'), '');
  callers_path constant text := path;
  args jsonb;
begin
  if name is null or relation is null then
    perform wake._refuse('wake.in_batches needs a name and a table', 'wake.require and wake.why will take that name.');
  end if;
  perform pg_advisory_xact_lock('wake._finished_walks'::regclass::oid::int, -1 - (hashtext(name collate "C") & 65535));
  select * into job from wake.jobs j where j.name = name;
  if found and not wake._is_batch_job(job) then
    perform wake._refuse(format('job %s exists, and is no batch job', wake._quote(name)), 'Choose another name.');
  elsif job.command = command and job.args #>> '{in_batches,table_name}' = relation::text then
    path := job.args #>> '{in_batches,search_path}';  -- the same call changes nothing, whichever session makes it
  end if;
  args := coalesce(job.args, '{}') || jsonb_build_object(
    'in_batches', options || jsonb_build_object('table_name', relation::text, 'search_path', path));
  after := nullif(after, '{}');

  if job.id is null then
    insert into wake.jobs as j (name, schedule, command, args, queue, after, owner)
    values (name, schedule, command, args, queue, after, coalesce(owner, current_user)) returning j.id into job.id;
  elsif (schedule, command, args, queue, after, coalesce(owner, job.owner))
        is distinct from (job.schedule, job.command, job.args, job.queue, job.after, job.owner) then
    if job.status = 'succeeded' and not wake._recurs(job) then
      job.command := null;  -- so that another queue, parent or owner counts as another definition too
      perform wake._check_walk_is_not_repeated(job, j) from wake.jobs j where j.id = job.id;
    end if;
    update wake.jobs j
    set (schedule, command, args, queue, after, owner)
      = (schedule, command, args, queue, after, coalesce(owner, j.owner))
    where j.id = job.id;
    -- The trigger leaves out another role's job, since it cannot know that the caller has written all of its SQL.
    perform wake._check_batch_job(j) from wake.jobs j
    where j.id = job.id and j.owner <> current_user and path = callers_path and wake.may_write(j.owner)
      and (command, args) is distinct from (job.command, job.args);
    if wake._is_finished(job.status) and schedule is null then
      raise notice 'job % has its new definition, but stays %', wake._quote(name), job.status
        using hint = format('To go on from where it was: select wake.requeue(%s);', job.id);
    end if;
  end if;
  return job.id;
end
$$;

create or replace function wake._interval_text(value interval) returns text
language sql stable set search_path = pg_catalog, pg_temp set intervalstyle = 'postgres' as $$ select value::text $$;

-- It has no search_path of its own, so that it sees the caller's.
create or replace function wake.in_batches(name text, table_name regclass, command text, schedule text default null,
  batch_time interval default '200 ms', max_rows int default 20000, sleep interval default '0',
  max_lag interval default '10 s', only_while text default null, checked boolean default true,
  queue text default 'default', after text[] default null, owner name default null)
returns bigint
language sql
return wake._in_batches(name, table_name, command, schedule,
  jsonb_build_object('batch_time', wake._interval_text(batch_time), 'max_rows', max_rows,
                     'sleep', wake._interval_text(sleep), 'max_lag', wake._interval_text(max_lag),
                     'only_while', only_while, 'checked', checked),
  queue, after, owner, current_schemas(false));
comment on function wake.in_batches is
  'Makes a job that runs a command over a table, with {batch} as one range of its key at a time. Returns its id.';
