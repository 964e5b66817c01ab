"""A stand-in runner that checks alerts and takes their deliveries."""

KINDS = ["sql", "tell", "tell-too"]


def make_alert(db, name="chat", **options):
    """Makes an alert that is delivered by the handler `tell`, unless the options say otherwise."""
    options = {"kind": "tell"} | options
    return db.value(f"select wake.alert(%s, {', '.join(f'{key} => %s' for key in options)})", name, *options.values())


def check(db):
    while db.value("select wake.check_alerts('test', null)"):
        pass


def work(db, job_error=None, receiver_error=None):
    """Runs what is due, and returns the messages that were delivered."""
    messages = []
    for run in db.scan(20_000, kinds=KINDS):
        error = job_error if run.kind == "sql" else receiver_error
        db.finish(run, error)
        if run.kind != "sql" and not error:
            messages.append(run.args["alert"])
    return messages


def minutes(db, clock, count, step=60, **errors):
    messages = []
    for _ in range(count):
        clock.advance(f"{step} seconds")
        messages += work(db, **errors)
        check(db)
        messages += work(db, **errors)
    return messages


def codes(message):
    return [sorted({entry["problem"] for entry in message[part]}) for part in ("new", "resolved")]
