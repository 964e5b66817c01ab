"""How hard the fault tests try. `make faults` sets PGWAKE_FAULTS=long; PGWAKE_FAULTS_SEED picks other faults."""

import os

LONG = os.environ.get("PGWAKE_FAULTS") == "long"
SEED = int(os.environ.get("PGWAKE_FAULTS_SEED", "1"))


def effort(short, long):
    return long if LONG else short
