"""A model of the scheduler in plain Python, and the means to hold the engine to it.

job.py        one job: its state, its turn, what a claim does to it, and what an ended run does
edits.py      each edit that a user can make, as SQL and as a change to the model
scheduler.py  all jobs and runs: the scan, leases and results
trial.py      takes each step in the database and in the model, and compares the two
stories.py    which steps to take: every edit in every state, a SQL job's commit, and random walks

flows.py      a second model, of flows, queue limits, priorities and keys. It knows fewer edits and schedules
flow_walk.py  takes random steps in the database and in that model, and compares the two

The model learns only ids from the database. It reads public columns, views and functions alone, and calls
wake.succeed as a runner does.

To add a feature, give `Job` its columns and `COLUMNS` their names, and add its edits. A rule on who may start belongs
in `Scheduler.ready`, and one on what follows an occurrence in `Scheduler.settle`.
"""
