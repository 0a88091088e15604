"""Piper's VITS voices, on the CPU."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import piper_tts
from onnx import helper, numpy_helper

from speechrepro.core.audio import resample
from speechrepro.core.errors import InputError
from speechrepro.core.files import read_json
from speechrepro.core.seeds import seed_from
from speechrepro.models.model import Model
from speechrepro.models.voices import weights_and_settings

NOISE_INPUTS = ("duration_noise", "frame_noise")
# Noise values drawn for each phoneme id: 2 for its duration, and 192 channels for 8 frames (it averages about 3).
NOISE_PER_ID = (2, 192 * 8)
# espeak-ng takes a full stop before a small letter for an abbreviation's, and would not pause there.
SENTENCE_START = re.compile(r"(?<=\w\w\. )[a-z]")


class PiperVoice:
    """Its options replace the voice's own settings.

    language: the espeak-ng voice that reads the text.
    length_scale: above 1 slows the speech down. `speak` can override it.
    """

    def __init__(self, model: Model, device_setting: str, threads: int) -> None:
        path, settings = weights_and_settings(model, _downloaded_files)
        self._config = piper_tts.PiperConfig.from_dict(read_json(settings))
        self._config.espeak_voice = model.options.get("language") or self._config.espeak_voice
        self._length_scale = model.options.get("length_scale") or self._config.length_scale
        network = onnx.load(path, load_external_data=False)
        if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in network.graph.initializer):
            raise InputError(f"{path} keeps its weights in other files; export the voice as one file")
        _take_noise_as_input(network.graph)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # Every sentence has its own shapes, so no pattern is ever reused.
        self._session = onnxruntime.InferenceSession(network.SerializeToString(), options, ["CPUExecutionProvider"])
        self._reader = piper_tts.PiperVoice(self._session, self._config)

    def phonemes(self, text: str) -> list[int]:
        ids = self._config.phoneme_id_map
        return [ids[symbol][0] for sentence in self._sentences(text) for symbol in sentence if symbol in ids]

    def speak(self, text: str, length_scale: float | None = None) -> np.ndarray:
        random = np.random.default_rng(seed_from("voice", text))
        sentences = [self._reader.phonemes_to_ids(sentence) for sentence in self._sentences(text)]
        if not sentences:
            raise InputError(f"the voice finds nothing to say in {text!r}")
        pieces = [self._synthesize(ids, length_scale or self._length_scale, random) for ids in sentences]
        return np.clip(resample(np.concatenate(pieces), self._config.sample_rate), -1, 1)

    def _sentences(self, text: str) -> list[list[str]]:
        cased = SENTENCE_START.sub(lambda letter: letter[0].upper(), text)
        return [sentence for sentence in self._reader.phonemize(cased) if sentence]

    def _synthesize(self, ids: list[int], length_scale: float, random: np.random.Generator) -> np.ndarray:
        config = self._config
        inputs = {
            "input": np.array([ids], dtype=np.int64),
            "input_lengths": np.array([len(ids)], dtype=np.int64),
            "scales": np.array([config.noise_scale, length_scale, config.noise_w_scale], dtype=np.float32),
        }
        for name, count in zip(NOISE_INPUTS, NOISE_PER_ID, strict=True):
            inputs[name] = random.standard_normal(count * len(ids), dtype=np.float32)
        if config.num_speakers > 1:
            inputs["sid"] = np.array([config.default_speaker_id], dtype=np.int64)
        wave: np.ndarray = self._session.run(None, inputs)[0].ravel()
        return wave / max(float(np.abs(wave).max()), 1e-8)


def _downloaded_files(folder: Path) -> tuple[Path, Path]:
    [network] = folder.rglob("*.onnx")
    return network, network.with_name(f"{network.name}.json")


def _take_noise_as_input(graph: onnx.GraphProto) -> None:
    """Replace the two RandomNormalLike nodes by reads from flat arrays of noise that the caller draws.

    How much noise is needed is known only inside the graph, so each read takes what it needs from the front.
    """
    draws = [node for node in graph.node if node.op_type == "RandomNormalLike"]
    if len(draws) != len(NOISE_INPUTS):
        raise ValueError(f"a Piper voice draws noise in 2 nodes, and this graph does in {len(draws)}")
    for node, name in zip(draws, NOISE_INPUTS, strict=True):
        graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None]))
        zero, one = _constant(graph, 0), _constant(graph, 1)
        _replace(
            graph,
            node,
            helper.make_node("Size", [node.input[0]], [f"{name}/needed"]),
            helper.make_node("Size", [name], [f"{name}/given"]),
            helper.make_node("Range", [zero, f"{name}/needed", one], [f"{name}/positions"]),
            helper.make_node("Mod", [f"{name}/positions", f"{name}/given"], [f"{name}/wrapped"]),
            helper.make_node("Gather", [name, f"{name}/wrapped"], [f"{name}/flat"]),
            helper.make_node("Shape", [node.input[0]], [f"{name}/shape"]),
            helper.make_node("Reshape", [f"{name}/flat", f"{name}/shape"], [node.output[0]]),
        )


def _constant(graph: onnx.GraphProto, value: int) -> str:
    name = f"added_constant_{len(graph.initializer)}"
    graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return name


def _replace(graph: onnx.GraphProto, node: onnx.NodeProto, *steps: onnx.NodeProto) -> None:
    position = list(graph.node).index(node)
    del graph.node[position]
    for offset, step in enumerate(steps):
        graph.node.insert(position + offset, step)
