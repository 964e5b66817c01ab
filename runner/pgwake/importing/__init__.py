"""Brings jobs over from pg_cron and from crontabs. The runner never imports this."""
