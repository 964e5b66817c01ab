"""Work that was told to stop and did not, such as a sync handler that hangs. Python cannot kill a thread."""

import time

from pgwake.run import Run
from pgwake.runner.log import Log, job_label
from pgwake.runner.options import Options

LOWEST_LIMIT = 20
UNHEALTHY_AFTER = 600.0  # seconds


class StuckRuns:
    """A stuck run keeps its lease, so that nothing overlaps it. But it no longer counts towards --concurrency."""

    def __init__(self, options: Options, log: Log) -> None:
        self.patience = min(max(options.lease / 3, 1.5), 5)
        """The seconds that work gets to stop."""
        self.refused_kinds: frozenset[str] = frozenset()
        """Empty below the limit. From there on, the kinds with stuck runs, of which the runner claims no more."""

        self._limit = max(2 * options.concurrency, LOWEST_LIMIT)
        self._log = log
        self._runs: dict[int, tuple[str, float]] = {}  # the kind of each, and since when it is stuck

    def __len__(self) -> int:
        return len(self._runs)

    def count_older_than(self, seconds: float) -> int:
        """Any thread may call this."""
        return sum(time.monotonic() - since >= seconds for _, since in self._runs.copy().values())

    def health_problem(self) -> str | None:
        """Why the runner should be restarted, which is all that ends such work."""
        if self.refused_kinds:
            return f"{len(self)} runs are stuck"
        return "a run has been stuck for ten minutes" if self.count_older_than(UNHEALTHY_AFTER) else None

    def add(self, run: Run) -> bool:
        """False if it is known already."""
        if run.run_id in self._runs:
            return False
        self._runs[run.run_id] = run.kind, time.monotonic()
        detail = f"The work has gone on for {self.patience:.2g}s since it was told to stop. Its job waits for it."
        self._log.warning("stuck", job=job_label(run), run_id=run.run_id, stuck=len(self), detail=detail)
        self._apply_limit()
        return True

    def remove(self, run: Run) -> None:
        if self._runs.pop(run.run_id, None):
            self._log.info("unstuck", job=job_label(run), run_id=run.run_id, stuck=len(self))
            self._apply_limit()

    def _apply_limit(self) -> None:
        refused = frozenset(kind for kind, _ in self._runs.values() if len(self) >= self._limit)
        if refused - self.refused_kinds:
            self._log.warning(
                "too_many_stuck",
                kinds=",".join(sorted(refused)),
                detail="This runner claims no more jobs of these kinds until some stuck runs end. Restart it.",
            )
        self.refused_kinds = refused
