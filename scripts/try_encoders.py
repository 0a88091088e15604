# Before any job, the run starts this in the env that the encoders will run in.

import pickle
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

from speechrepro.core.worker import logged

with logged(sys.argv[1], 1):
    from speechrepro.models.encoders.trying import try_encoders

    try_encoders(pickle.load(sys.stdin.buffer))
