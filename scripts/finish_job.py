# After a failure, the run itself starts this for each job that scores and reports what did finish.

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

from speechrepro.core.worker import logged, run_scheduled

schedule, key, log = sys.argv[1:]
with logged(log, 1):
    run_scheduled(schedule, key, 1)
