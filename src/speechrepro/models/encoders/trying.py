"""Try encoders on one example, on the CPU, and keep what that shows for the plan."""

import math
import traceback
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from speechrepro.core.audio import SAMPLE_RATE
from speechrepro.core.errors import InputError, Problems
from speechrepro.core.files import write_json
from speechrepro.core.progress import progress
from speechrepro.models.encoders import load_encoder, sample
from speechrepro.models.encoders.own import OwnEncoder
from speechrepro.models.encoders.trials import differ, read_trial
from speechrepro.models.encoders.wrapped import WrappedEncoder
from speechrepro.models.model import Model

SAME_OUTPUT = 1e-4  # one CPU rounds otherwise than another


def try_encoders(models: Sequence[Model]) -> None:
    """Raises one error for all that fail."""
    problems = Problems()
    for model in progress(models, "trying each model on one example"):
        assert model.trial
        try:
            write_json(_trial(model), model.trial)
        except (Exception, SystemExit) as error:  # the code may be the user's
            traceback.print_exc()
            model.trial.unlink(missing_ok=True)
            problems.append(f"{model.name} fails on one example: {_cause(error, model)}")
    problems.check()


def _cause(error: BaseException, model: Model) -> str:
    if isinstance(error, InputError):
        return "; ".join(error.problems)
    lines = [
        each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename.endswith(model.folder.name)
    ]
    return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}" + (f" (line {lines[-1]})" if lines else "")


def _trial(model: Model) -> dict[str, Any]:
    as_it_is = replace(model, options={**model.options, "precision": "float32", "output": None})
    encoder, wave = load_encoder(as_it_is, torch.device("cpu")), sample.waves()[0]
    products = {torch.ops.mkldnn._linear_pointwise: _product_flops}
    with FlopCounterMode(display=False, custom_mapping=products) as counter:
        (states,) = encoder.encode([sample.TEXTS[0] if model.kind == "text" else wave])
    (layers, frames, width), seconds = states.shape, len(wave) / SAMPLE_RATE
    sizes: dict[str, float] = {"layers": layers, "width": width}
    if model.kind != "text" and model.frames_per_second:
        sizes["frames_per_second"] = frames / seconds
    options: dict[str, Any] = {}
    if isinstance(encoder, WrappedEncoder):
        _check_axes(encoder, wave, states)
        window = encoder.window_seconds
        sizes["window_seconds"] = math.ceil(window)
        sizes["parameters"] = sum(each.numel() for each in encoder.network.parameters())
        sizes["flops_per_second"] = counter.get_total_flops() / (
            window * math.ceil(seconds / window) if window else seconds
        )
    if isinstance(encoder, OwnEncoder):
        output, earlier = encoder.signature(), (read_trial(model) or {}).get("options", {}).get("output")
        is_same = earlier and not differ(output, earlier, SAME_OUTPUT)
        options = {"sources": encoder.sources, "output": earlier if is_same else output}
    return {"sizes": sizes, "options": options}


def _product_flops(rows: Sequence[int], *_: Any, out_shape: Sequence[int], **__: Any) -> int:
    return 2 * rows[-1] * math.prod(out_shape)


def _check_axes(encoder: WrappedEncoder, wave: Any, states: torch.Tensor) -> None:
    """Frames and width are easily swapped, and only another length shows it."""
    (shorter,) = encoder.encode([wave[: len(wave) // 2]])
    if shorter.shape[2] != states.shape[2]:
        raise InputError("its last axis grows with the speech; it must give [1, frames, width], so transpose it")
