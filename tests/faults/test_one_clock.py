"""Nothing in the database reads a clock but wake.now()."""

OTHER_CLOCKS = (
    r"(?<!wake\.)\mnow\(|\m(clock_timestamp|statement_timestamp|transaction_timestamp|timeofday)\(|"
    r"\m(current_timestamp|current_date|current_time|localtimestamp|localtime)\M"
)


def test_no_function_view_or_default_reads_another_clock(db):
    readers = db.column(
        """select name from (
             select proname::text, prosrc from pg_proc where pronamespace = 'wake'::regnamespace
             union all
             select viewname, definition from pg_views where schemaname = 'wake'
             union all
             select column_name, column_default from information_schema.columns where table_schema = 'wake'
           ) object (name, source)
           where regexp_replace(source, '--.*', '', 'gn') ~* %s""",
        OTHER_CLOCKS,
    )

    assert readers == ["now"]
