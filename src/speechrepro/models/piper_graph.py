"""Rewrite a Piper voice's ONNX graph so that it is repeatable, and quicker on a CPU."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

NOISE_INPUTS = ("duration_noise", "frame_noise")
CONVOLUTIONS = ("Conv", "ConvTranspose")


def take_noise_as_input(graph: onnx.GraphProto) -> None:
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


def speed_up_vocoder(graph: onnx.GraphProto) -> None:
    """Recast the vocoder for onnxruntime's blocked kernels. The sound changes only by rounding."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    convolutions = [node for node in _vocoder(graph) if node.op_type in CONVOLUTIONS]
    # A voice with several speakers adds a second signal inside the vocoder, and is left as it is.
    if not convolutions or any("/cond/" in node.name or node.input[1] not in weights for node in convolutions):
        return
    del graph.value_info[:]
    _lift_to_two_dimensions(graph, convolutions, weights)
    _keep_blocked_layout(graph, weights)
    for node in _vocoder(graph):
        if node.op_type == "ConvTranspose":
            _upsample_by_phases(graph, node, weights[node.input[1]], weights[node.input[2]])


def _lift_to_two_dimensions(
    graph: onnx.GraphProto, convolutions: list[onnx.NodeProto], weights: dict[str, onnx.TensorProto]
) -> None:
    """The blocked kernels take only 2-D convolutions, so signals get a height of one."""
    for node in convolutions:
        weights[node.input[1]].dims.insert(2, 1)
        for attribute in node.attribute:
            if attribute.name in ("kernel_shape", "strides", "dilations"):
                attribute.ints.insert(0, 1)
            elif attribute.name == "pads":
                attribute.ints[:] = [0, attribute.ints[0], 0, attribute.ints[1]]
    first, last, height = convolutions[0], convolutions[-1], _constant(graph, [2])
    lift = helper.make_node("Unsqueeze", [first.input[0], height], ["vocoder_input"])
    drop = helper.make_node("Squeeze", ["vocoder_output", height], [last.output[0]])
    first.input[0], last.output[0] = "vocoder_input", "vocoder_output"
    _replace(graph, first, lift, first)
    _replace(graph, last, last, drop)


def _keep_blocked_layout(graph: onnx.GraphProto, weights: dict[str, onnx.TensorProto]) -> None:
    """Spare onnxruntime from copying the signal out of its blocked layout and back at every step.

    It keeps that layout only from one convolution to the next, and fuses into them activations, and sums of terms
    declared to have one length. So a convolution that only scales goes before each activation, taking over any
    division there, and after each upsampling, which feeds the residual sums.
    """
    makers = {node.output[0]: node for node in _vocoder(graph)}
    channels = 0
    for node in _vocoder(graph):
        between = f"{node.name}/between"
        if node.op_type in CONVOLUTIONS:
            channels = weights[node.input[1]].dims[node.op_type == "ConvTranspose"]
        if node.op_type in (*CONVOLUTIONS, "Add") and channels > 1:
            shape: list[int | str] = [1, channels, 1, f"samples_at_{channels}_channels"]
            graph.value_info.append(helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, shape))
        if node.op_type == "ConvTranspose":
            scaling = _scaling(graph, between, node.output[0], channels, 1)
            node.output[0] = between
            _replace(graph, node, node, scaling)
        elif node.op_type == "LeakyRelu":
            source, divisor = node.input[0], 1.0
            if makers[source].op_type == "Div":
                division = makers[source]
                source, divisor = (
                    division.input[0],
                    numpy_helper.to_array(makers[division.input[1]].attribute[0].t).item(),
                )
                graph.node.remove(division)
                graph.node.remove(makers[division.input[1]])
            node.input[0] = between
            _replace(graph, node, _scaling(graph, source, between, channels, 1 / divisor), node)


def _upsample_by_phases(
    graph: onnx.GraphProto, node: onnx.NodeProto, weight: onnx.TensorProto, bias: onnx.TensorProto
) -> None:
    """Compute a transposed convolution as a plain one with a set of channels for each phase, then interleave them."""
    settings = {attribute.name: attribute.ints for attribute in node.attribute}
    stride, crop = settings["strides"][1], settings["pads"][1]
    inputs, outputs, _, size = weight.dims
    if size != 2 * stride:
        return
    taps = numpy_helper.to_array(weight).reshape(inputs, outputs, 2, stride)[:, :, ::-1]
    taps = taps.transpose(1, 3, 0, 2).reshape(outputs * stride, inputs, 1, 2)
    weight.CopyFrom(numpy_helper.from_array(taps, weight.name))
    bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias).repeat(stride), bias.name))
    phases, apart, interleaved, joined = (f"{node.name}/{stage}" for stage in range(4))
    _replace(
        graph,
        node,
        helper.make_node("Conv", node.input, [phases], pads=[0, 1, 0, 1]),
        helper.make_node("Reshape", [phases, _constant(graph, [outputs, stride, -1])], [apart]),
        helper.make_node("Transpose", [apart], [interleaved], perm=[0, 2, 1]),
        helper.make_node("Reshape", [interleaved, _constant(graph, [1, outputs, 1, -1])], [joined]),
        helper.make_node("Slice", [joined, *(_constant(graph, [n]) for n in (crop, -crop, 3))], [node.output[0]]),
    )


def _vocoder(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for node in graph.node if node.name.startswith("/dec/")]


def _scaling(graph: onnx.GraphProto, source: str, target: str, channels: int, factor: float) -> onnx.NodeProto:
    factors = _constant(graph, np.full((channels, 1, 1, 1), factor, np.float32))
    return helper.make_node("Conv", [source, factors], [target], group=channels)


def _constant(graph: onnx.GraphProto, values: int | list[int] | np.ndarray) -> str:
    name = f"added_constant_{len(graph.initializer)}"
    graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    return name


def _replace(graph: onnx.GraphProto, node: onnx.NodeProto, *steps: onnx.NodeProto) -> None:
    position = list(graph.node).index(node)
    del graph.node[position]
    for offset, step in enumerate(steps):
        graph.node.insert(position + offset, step)
