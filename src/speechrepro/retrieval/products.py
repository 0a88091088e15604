"""Score Product on every input, and on the event fits under other weights of the positives."""

from typing import Any

import numpy as np

from speechrepro.core.files import PathLike, read_json
from speechrepro.core.progress import progress
from speechrepro.retrieval.composers import product
from speechrepro.retrieval.journal import write_arrays
from speechrepro.retrieval.pairs import Sampling, calibrate_side
from speechrepro.retrieval.ranking import score_queries
from speechrepro.retrieval.requests import Design, count_unfiltered, pose
from speechrepro.retrieval.sides import CALIBRATION, EVALUATION, Side
from speechrepro.retrieval.tallies import Evaluation
from speechrepro.retrieval.vocabulary import AFFINE_INPUTS, INPUTS, product_key


def score_products(settings: dict[str, Any], scores: PathLike, calibration: PathLike, output: PathLike) -> None:
    """Writes sums [partition, 1 seed, attributes - 2, speaker] per input, their `counts`, and totals of queries."""
    side, design = Side.load(scores, EVALUATION), Design(**settings["design"])
    evaluation = Evaluation(side, design)
    runs = [(input_, 1.0, read_json(calibration)) for input_ in INPUTS]
    if weights := [weight for weight in settings["positive_weights"] if weight != 1]:
        fits = calibrate_side(Side.load(scores, CALIBRATION), Sampling(**settings["sampling"]), weights)
        runs += [(input_, *weighted) for weighted in zip(weights, fits, strict=True) for input_ in AFFINE_INPUTS]
    requests = evaluation.requests
    arrays = {
        "counts": evaluation.tally_partitions(np.ones(len(requests))),
        "distinct": np.bincount(requests.sizes - 2, minlength=len(side.attributes) - 1),
        "unfiltered": count_unfiltered(side, design),
    }
    for input_, weight, fit in progress(runs, "scoring Product"):
        naps = score_queries(product, pose(requests, side, fit, input_))
        arrays[product_key(input_, weight)] = evaluation.tally_partitions(naps)[:, None]
    write_arrays(arrays, output)
