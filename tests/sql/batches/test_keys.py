"""Each row is in exactly one batch, whatever its table's key is like."""

import itertools
import math
import subprocess

import psycopg
import pytest

from support.batches import ADD_ONE, counts, in_batches, make_orders
from support.blocks import blocks_of_one_call
from support.database import Job
from support.long_work import begin, commit, perform, settle, turn
from support.servers import binaries

# Each batch runs under the next of these.
SETTINGS = [
    "set datestyle = 'SQL, DMY'; set intervalstyle = sql_standard; set timezone = 'Asia/Kolkata';"
    "set extra_float_digits = -15; set bytea_output = escape; set search_path = ''; set array_nulls = off",
    "set datestyle = 'Postgres, MDY'; set intervalstyle = postgres_verbose; set timezone = 'America/St_Johns';"
    "set extra_float_digits = 0; set search_path = public; set quote_all_identifiers = on",
    "set datestyle = 'German, YMD'; set intervalstyle = iso_8601; set timezone = 'Europe/Dublin';"
    "set search_path = wake, pg_catalog; set standard_conforming_strings = off",
]
WORDS = ["", " ", "a", "B", "b ", "_c", "É", "it's", 'a"\\{,}', "NULL", "$1 %s"]
NUMBERS = {
    "bigint": ["-9223372036854775808", "-1", "0", "9", "10", "9223372036854775807"],
    "numeric": ["-Infinity", "1e-30", "1.0", "1.000000000000000000001", "10", "NaN"],
    "float8": ["-Infinity", "-0", "5e-324", "0.3", "0.30000000000000004", "0.3000000000000001", "NaN"],
    "float4": ["0.1", "1", "1.0000001", "1.0000002", "3.4e38"],
    "money": ["-1000.01", "0", "0.01", "1234567.89"],
    "boolean": ["false", "true"],
}
TIMES = {
    "date": ["-infinity", "0044-03-15 BC", "0001-02-03", "2027-01-02", "2027-02-01", "2027-02-13", "infinity"],
    "timestamp": ["2027-01-02 03:04:05.000001", "2027-01-02 03:04:05.000002", "2027-02-01", "12000-01-01"],
    "timestamptz": ["1800-01-02 00:00Z", "2027-02-01 00:00Z", "2027-10-31 00:30Z", "2027-10-31 01:30Z", "infinity"],
    "timetz": ["01:00+01", "00:00+00", "02:00+02", "24:00-03:30"],
    "interval": ["-1 year +2 days", "-1 day -1 hour", "-1 day +1 hour", "-0.000001 s", "0", "1 mon -3 s", "31 days"],
}
OTHERS = {
    "uuid": [digit * 32 for digit in "09af"],
    "varchar(20)": WORDS,
    "name": WORDS,
    "char(4)": ["", "a", "ab", "abc", "abcd", "b"],
    '"char"': ["", "a", "B", "\\"],
    "bit(3)": ["000", "001", "010", "110"],
    "varbit": ["", "0", "00", "01", "1"],
    "bytea": ["\\x", "\\x00", "\\x0000", "\\x27", "\\x5c", "\\xff"],
    "inet": ["10.0.0.0/8", "10.0.0.1/8", "10.0.0.1", "9.0.0.0", "::1"],
    "cidr": ["10.0.0.0/8", "10.0.0.0/16", "9.0.0.0/32"],
    "jsonb": ["null", '"null"', "1", "[]", '{"a": 1.0}'],
    "regclass": ["pg_class", "wake.jobs", "wake.history", "elsewhere.pair"],
}
COMPOUND = {
    "elsewhere.mood": ["sad", "ok", "so so", "happy"],
    "elsewhere.code": ["a", "B", "c", "D"],
    "elsewhere.sure_mood": ["sad", "ok", "happy"],
    "int[]": ["{}", "{1}", "[0:0]={1}", "{1,NULL}", "{{1,2},{3,4}}", "{2}"],
    "text[]": ["{}", '{""}', '{"NULL"}', "{NULL}", '{"a,b"}'],
    "float8[]": ["{0.3}", "{0.30000000000000004}", "{0.3000000000000001}"],
    "daterange": ["empty", "(,2027-01-02)", "[2027-01-02,2027-02-01)", "[2027-02-01,)"],
    "int4multirange": ["{}", "{[1,2)}", "{[1,2),[4,5)}"],
    "elsewhere.pair": ["(2027-01-02,a)", "(2027-01-02,)", '(2027-02-01,"")', "(,a)", "(,)"],
}
GRID = "select a, b, c from generate_series(1, 3) a, generate_series(1, 3) b, generate_series(1, 2) c"


@pytest.fixture(autouse=True)
def batches_take_no_time(clock):
    """So each batch has max_rows rows."""


def assert_walked_once(db, table, case, max_rows=1, has_duplicates=False):
    """Walks the table under ever other settings, and drops it."""
    rows = db.value(f"select count(*) from {table}")
    job = in_batches(db, f"update {table} set n = n + 1 where {{batch}}", case, table, max_rows=max_rows)
    session = db.connect()
    for settings in itertools.islice(itertools.cycle(SETTINGS), rows + 1):
        for run in db.scan():
            session.execute(f"reset all; {settings}")
            perform(session, run)
    session.close()

    assert (case, job.status, job.last_error, counts(db, table)) == (case, "succeeded", None, {1: rows})
    result = db.value("select wake.result(%s)", job.id)
    assert result["rows"] == rows, case
    assert has_duplicates or result["batches"] == math.ceil(rows / max_rows), case
    db.execute(f"drop table {table} cascade")


def assert_key_works(db, key_type, values, index="(k)"):
    db.execute(f"create table t (k {key_type} not null, n int default 0); create unique index on t {index}")
    db.execute(f"insert into t select v::{key_type} from unnest(%s::text[]) v", values)
    assert_walked_once(db, "t", f"{key_type} {index}")


@pytest.mark.parametrize("keys", [NUMBERS, TIMES, OTHERS, COMPOUND], ids=["numbers", "times", "others", "compound"])
def test_a_key_may_have_any_type_under_any_settings(db, keys):
    db.execute("""
        create schema elsewhere;
        create type elsewhere.mood as enum ('sad', 'ok', 'so so', 'happy');
        create domain elsewhere.letters as varchar(3) collate "C" not null check (value <> '');
        create domain elsewhere.code as elsewhere.letters;
        create domain elsewhere.sure_mood as elsewhere.mood not null;
        create type elsewhere.pair as (day date, word text)""")

    for key_type, values in keys.items():
        assert_key_works(db, key_type, values)


def test_text_is_walked_in_the_order_of_its_index(db):
    others = db.column("""
        select distinct on (collprovider) oid::regcollation::text from pg_collation
        where collname in ('en-x-icu', 'en_US', 'C.utf8') and collencoding in (-1, pg_char_to_encoding('UTF8'))""")

    for collation in ['"C"', *others]:
        assert_key_works(db, f"text collate {collation}", WORDS)
    for collation in others:
        assert_key_works(db, f"text collate {collation}", WORDS[:7], '(k collate "C")')
        assert_key_works(db, 'text collate "C"', WORDS[:7], f"(k collate {collation})")
        assert_key_works(db, f"varchar collate {collation}", WORDS[:7], "(k text_pattern_ops)")


@pytest.mark.parametrize("second", ['text collate "POSIX"', 'varchar collate "POSIX"', "text", "name"])
@pytest.mark.parametrize("first", ['text collate "C"', 'text collate "POSIX"'])
def test_the_columns_of_a_key_may_have_different_collations(db, first, second):
    db.execute(f"create table t (a {first}, b {second}, n int default 0, primary key (a, b))")
    db.execute("insert into t select a, b from unnest('{a,B}'::text[]) a, unnest('{a,B,c}'::text[]) b")

    assert_walked_once(db, "t", f"{first}, {second}", max_rows=2)


def test_a_type_from_an_extension_is_compared_by_its_own_operators(db):
    if not db.rows("select from pg_available_extensions where name = 'citext'"):
        pytest.skip("this server has no citext")
    db.execute("create schema elsewhere; create extension citext schema elsewhere")

    assert_key_works(db, "elsewhere.citext", ["a", "B", "c", "D"])
    assert_key_works(db, "elsewhere.citext", ["a", "A", "b", "B"], "(k text_ops)")


def test_values_that_are_equal_but_are_written_differently_stay_together(db):
    for key_type, values in {
        "numeric": ["1.0", "1.00", "1", "2.0", "2"],
        "float8": ["0", "-0", "0", "-0"],
        "interval": ["1 day", "24 hours", "1 day", "30 days", "1 mon"],
    }.items():
        db.execute(f"create table t (k {key_type}, i int, n int default 0, primary key (k, i))")
        db.execute(f"insert into t select v::{key_type}, i from unnest(%s::text[]) with ordinality u (v, i)", values)
        assert_walked_once(db, "t", key_type)


def test_tables_and_columns_may_have_any_name(db):
    table = '"Odd schema"."it\'s ""a"" $1.table"'
    db.execute(f"""
        create schema "Odd schema";
        create table {table} ("order" int, found int, "$2 %s ""x"".\\" int, n int default 0,
                              primary key ("order", found, "$2 %s ""x"".\\"));
        insert into {table} {GRID}""")
    assert_walked_once(db, table, "odd", max_rows=4)

    db.execute(f"""
        create table t (t int, "array" int, "{{batch}}" int, n int default 0, primary key (t, "array", "{{batch}}"));
        insert into t {GRID}""")
    assert_walked_once(db, "t", "reserved", max_rows=4)


def test_a_key_may_have_several_columns_in_any_directions(db):
    for index, max_rows in {
        "(a, b, c)": 1,
        "(c, a, b)": 7,
        "(a desc, b desc, c desc)": 5,
        "(a, b desc, c)": 5,
        "(a desc, b, c desc nulls last)": 4,
        "(a nulls first, b desc nulls last, c nulls first)": 5,
        "(b, a, c) include (n)": 7,
    }.items():
        db.execute(f"""
            create table t (a int not null, b int not null, c int not null, n int default 0);
            create unique index on t {index}; insert into t {GRID}""")
        assert_walked_once(db, "t", index, max_rows)


def test_an_index_that_could_leave_rows_out_is_passed_over(db):
    db.execute(f"""
        create table t (a int not null, b int not null, c int not null, maybe int unique, n int default 0);
        create unique index on t (a) where a > 5;
        create unique index on t ((100 * a + 10 * b + c));
        create index on t (b);
        create unique index on t (a, b, c);
        insert into t {GRID}""")

    assert_walked_once(db, "t", "the last index", max_rows=5)


def test_a_column_that_may_hold_nulls_after_all_is_no_key(db):
    db.execute("create table t (k text not null unique, n int); create table heir () inherits (t)")
    command = "update t set n = 1 where {batch}"
    in_batches(db, command, "before", "t")

    if db.conn.info.server_version < 180000:
        db.execute("alter table heir alter k drop not null")
    else:
        db.execute("alter table t alter k drop not null; alter table t add not null k not valid")

    with pytest.raises(psycopg.Error, match="has no key to walk"):
        in_batches(db, command, "after", "t")


def test_a_table_may_have_partitions(db):
    for method, bounds in {
        "range (a)": ["for values from (minvalue) to (2)", "for values from (7) to (9)", "default"],
        "list (b)": ["for values in (1, 3)", "for values in (2)"],
        "hash (a, c)": [f"for values with (modulus 3, remainder {remainder})" for remainder in range(3)],
    }.items():
        db.execute(
            f"create table t (a int, b int, c int, n int default 0, primary key (a, b, c)) partition by {method}"
        )
        for number, bound in enumerate(bounds):
            db.execute(f"create table t{number} partition of t {bound}")
        db.execute(f"insert into t {GRID}")
        assert_walked_once(db, "t", method, max_rows=4)


def test_tables_that_inherit_are_walked_too_although_they_repeat_keys(db):
    make_orders(db, 6)
    db.execute("create table old_orders () inherits (orders)")
    db.execute("insert into old_orders select i / 2 from generate_series(6, 17) i")

    assert_walked_once(db, "orders", "inherited", max_rows=2, has_duplicates=True)


def test_a_table_with_no_rows_is_done_at_once(db):
    make_orders(db, 0)
    db.execute("create table parted (id int primary key, n int) partition by range (id)")
    jobs = [in_batches(db), in_batches(db, ADD_ONE.replace("orders", "parted"), "no partitions", "parted")]

    assert len(settle(db)) == 2
    assert [db.value("select wake.result(%s)", job.id) for job in jobs] == [{"rows": 0, "batches": 0}] * 2


def test_a_walk_ends_although_rows_come_faster_than_it_goes(db):
    make_orders(db, 20)
    job = in_batches(db, max_rows=5)

    for _ in range(4):
        turn(db)
        db.execute("insert into orders select (select max(id) from orders) + generate_series(1, 10)")

    assert (job.status, counts(db)) == ("succeeded", {1: 20, 0: 40})


def test_a_walk_ends_although_the_rows_at_its_bounds_are_deleted(db):
    make_orders(db, 20)
    job = in_batches(db, max_rows=5)
    turn(db)

    db.execute("delete from orders where id in (5, 6, 20)")
    settle(db)

    assert (job.status, counts(db)) == ("succeeded", {1: 17})


def test_a_batch_that_a_deferred_check_rolls_back_is_not_counted(db):
    make_orders(db, 10)
    db.execute("""
        create sequence checks;
        create function fail_once() returns trigger language plpgsql as $$
        begin if nextval('public.checks') = 1 then raise 'not now'; end if; return null; end $$;
        create constraint trigger late after update on orders initially deferred
        for each row execute function fail_once()""")
    job = in_batches(db)

    settle(db)

    assert counts(db) == {1: 10}
    assert db.value("select wake.result(%s)", job.id) == {"rows": 10, "batches": 2}


@pytest.mark.parametrize("index", ["(tenant, id)", "(tenant, id desc)"])
def test_a_late_batch_reads_no_more_than_an_early_one(db, index):
    db.execute(f"""
        create table t (tenant int not null, id text collate "C" not null, n int default 0);
        insert into t select tenant, lpad(id::text, 400) from generate_series(1, 3) tenant, generate_series(1, 3100) id
        order by 1, 2;
        create unique index on t {index}; analyze t""")
    in_batches(db, "select sum(n) from t where {batch}", table="t", max_rows=150)
    costs = []

    while runs := db.scan():
        batch = runs[0].command.partition(";")[2]  # what follows SET TRANSACTION
        begin(db, runs[0]._replace(command="select"))
        costs.append(blocks_of_one_call(db, batch))
        commit(db, runs[0])

    # The first four are smaller, and the last also ends the job. One that spans two tenants descends the index again.
    early = max(costs[4:8])
    assert len(costs) > 60 and max(costs[8:-1]) <= early + 40, costs
    assert early < db.value("select relpages from pg_class where relname = 't'"), costs


def test_a_walk_goes_on_in_a_restored_dump(db, new_db, tmp_path):
    db.execute("""
        create type mood as enum ('sad', 'ok', 'happy');
        create table orders (mood mood, id text collate "C", n int default 0, primary key (mood, id));
        insert into orders select unnest(enum_range(null::mood)), id from generate_series(1, 10) id""")
    job = in_batches(db, max_rows=4)
    turn(db)
    [run] = db.scan()
    begin(db, run)
    commit(db, run)  # no scan has settled this one

    copy = new_db()
    subprocess.run([binaries() / "pg_dump", "-Fc", "--no-sync", "-d", db.dsn, "-f", tmp_path / "dump"], check=True)
    subprocess.run([binaries() / "pg_restore", "-1", "-d", copy.dsn, tmp_path / "dump"], check=True)
    assert counts(copy) == {1: 8, 0: 22}
    settle(copy)

    assert (Job(copy, job.id).status, counts(copy)) == ("succeeded", {1: 30})
