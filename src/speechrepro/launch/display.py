"""What a run shows on the terminal while it goes."""

import logging
import re
import sys
import threading
import time
from collections.abc import Callable

from speechrepro.launch.journal import Journal
from speechrepro.launch.status import overview, running_jobs

SECONDS_BETWEEN_LINES = 20
# Of Snakemake's own lines, those that progress and the list of failures do not replace.
STILL_SHOWN = re.compile(r"Nothing to be done|Creating conda env|Terminating|Will exit")
REPLACED = re.compile(
    r"RuleException:\s+CalledProcessError|Exiting because a job|At least one job did not|--keep-incomplete mode"
    r"|were not present when the DAG|SLURM account|MinJobAge|no backup found"
)


def is_news(record: logging.LogRecord) -> bool:
    if record.levelno < logging.WARNING:
        return bool(STILL_SHOWN.match(str(record.msg)))
    return getattr(record, "event", None) != "job_error" and not REPLACED.search(str(record.msg))


class Display:
    """A view that is redrawn if `live`. Otherwise a line now and then, and less often as the run grows long."""

    def __init__(self, journal: Journal, refresh: Callable[[], None], live: bool) -> None:
        self._journal, self._refresh, self._stopped = journal, refresh, threading.Event()
        self._thread = threading.Thread(target=self._draw if live else self._write_lines, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _draw(self) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
            while not self._stopped.wait(1):
                self._refresh()
                spent = time.time() - self._journal.began
                bar = ProgressBar(spent + self._journal.seconds_left(), spent, width=60)
                lines = "\n".join(["", overview(self._journal), *running_jobs(self._journal)])
                live.update(Group(bar, Text(lines, no_wrap=True, overflow="ellipsis")), refresh=True)

    def _write_lines(self) -> None:
        seconds = 1.0
        while not self._stopped.wait(seconds):
            self._refresh()
            running = [" ".join(line.split()) for line in running_jobs(self._journal)]
            now = f" ({'; '.join(running)})" if 0 < len(running) <= 2 else ""
            print(f"{time.strftime('%H:%M:%S')}  {overview(self._journal)}{now}", file=sys.stderr, flush=True)
            seconds = max(SECONDS_BETWEEN_LINES, (time.time() - self._journal.began) / 20)
