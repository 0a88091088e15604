"""Rewrite a Piper voice's ONNX graph so that it is repeatable, and quicker on a CPU."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

NOISE_INPUTS = ("duration_noise", "frame_noise")


def take_noise_as_input(graph: onnx.GraphProto) -> None:
    """Replace the two RandomNormalLike nodes by reads from flat arrays of noise that the caller draws.

    How much noise is needed is known only inside the graph, so each read takes what it needs from the front.
    """
    draws = [node for node in graph.node if node.op_type == "RandomNormalLike"]
    if len(draws) != len(NOISE_INPUTS):
        raise ValueError(f"a Piper voice draws noise in 2 nodes, and this graph does in {len(draws)}")
    graph.initializer.extend([_integers("scalar_zero", 0), _integers("scalar_one", 1)])
    for node, name in zip(draws, NOISE_INPUTS, strict=True):
        graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None]))
        steps = [
            helper.make_node("Size", [node.input[0]], [f"{name}/needed"]),
            helper.make_node("Size", [name], [f"{name}/given"]),
            helper.make_node("Range", ["scalar_zero", f"{name}/needed", "scalar_one"], [f"{name}/positions"]),
            helper.make_node("Mod", [f"{name}/positions", f"{name}/given"], [f"{name}/wrapped"]),
            helper.make_node("Gather", [name, f"{name}/wrapped"], [f"{name}/flat"]),
            helper.make_node("Shape", [node.input[0]], [f"{name}/shape"]),
            helper.make_node("Reshape", [f"{name}/flat", f"{name}/shape"], [node.output[0]]),
        ]
        _replace(graph, node, steps)


def convolve_in_two_dimensions(graph: onnx.GraphProto) -> None:
    """Give the vocoder's signals a height of one: onnxruntime's fast blocked kernels take only 2-D convolutions."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    vocoder = [node for node in graph.node if node.name.startswith("/dec/")]
    convolutions = [node for node in vocoder if node.op_type in ("Conv", "ConvTranspose")]
    # A voice with several speakers adds a second signal inside the vocoder, and is left as it is.
    if not convolutions or any("/cond/" in node.name or node.input[1] not in weights for node in convolutions):
        return
    for node in convolutions:
        weights[node.input[1]].dims.insert(2, 1)
        for attribute in node.attribute:
            if attribute.name in ("kernel_shape", "strides", "dilations"):
                attribute.ints.insert(0, 1)
            elif attribute.name == "pads":
                attribute.ints[:] = [0, attribute.ints[0], 0, attribute.ints[1]]
    first, last = convolutions[0], convolutions[-1]
    graph.initializer.append(_integers("height_axis", [2]))
    lift = helper.make_node("Unsqueeze", [first.input[0], "height_axis"], ["vocoder_input"])
    drop = helper.make_node("Squeeze", ["vocoder_output", "height_axis"], [last.output[0]])
    first.input[0], last.output[0] = "vocoder_input", "vocoder_output"
    graph.node.insert(list(graph.node).index(first), lift)
    graph.node.insert(list(graph.node).index(last) + 1, drop)
    del graph.value_info[:]


def _integers(name: str, values: int | list[int]) -> onnx.TensorProto:
    return numpy_helper.from_array(np.array(values, dtype=np.int64), name)


def _replace(graph: onnx.GraphProto, node: onnx.NodeProto, steps: list[onnx.NodeProto]) -> None:
    position = list(graph.node).index(node)
    del graph.node[position]
    for offset, step in enumerate(steps):
        graph.node.insert(position + offset, step)
