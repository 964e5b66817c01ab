-- Each form of the page does its work once, however often it is sent, and whichever process of the page gets it.

-- What a form has already done, or NULL. If it is being carried out just now, this waits for that.
create or replace function wake._outcome_of_form(form text) returns jsonb
language plpgsql set search_path = pg_catalog, pg_temp set lock_timeout = 0 as $$
begin
  perform pg_advisory_xact_lock('wake._forms'::regclass::oid::int, hashtext(form));
  return (select f.outcome from wake._forms f where f.form = _outcome_of_form.form);
end
$$;

-- Call this in the transaction that has done the form's work. Forms are remembered for a week.
create or replace function wake._remember_form(form text, outcome jsonb) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform wake._check_label(form, 'form', 100), wake._check_size(octet_length(outcome::text), 'outcome');
  delete from wake._forms where ctid = any(array(
    select ctid from wake._forms where sent_at < wake.now() - interval '168 hours' limit 100 for update skip locked));
  insert into wake._forms values (form, wake.now(), outcome);
end
$$;
