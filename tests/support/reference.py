"""The reference: ONNX Runtime's CPU provider on the same graph in fp32, at accuracy level 0."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

NARROW_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
QUERY_NORM_INPUT = 14
WEIGHT_FOLDER_KEY = "session.model_external_initializers_file_folder_path"


def remove_attribute(node, name, default=None):
    """Returns the value that the attribute had."""
    for attribute in node.attribute:
        if attribute.name == name:
            node.attribute.remove(attribute)
            return helper.get_attribute_value(attribute)
    return default


def _widen_tensor(tensor):
    if tensor.data_type in NARROW_TYPES:
        wide = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))


def _widen_graph(graph):
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type in NARROW_TYPES:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for tensor in graph.initializer:
        if tensor.data_location != TensorProto.EXTERNAL:
            _widen_tensor(tensor)
    for node in graph.node:
        remove_attribute(node, "accuracy_level")
        for attribute in node.attribute:
            if attribute.HasField("t"):
                _widen_tensor(attribute.t)
            elif attribute.HasField("g"):
                _widen_graph(attribute.g)
            elif attribute.name == "to" and attribute.i in NARROW_TYPES:
                attribute.i = TensorProto.FLOAT


def _widen_weight_file(graph):
    """Casting at run time leaves large weights in their file."""
    for tensor in graph.initializer:
        if tensor.data_type in NARROW_TYPES:
            wide, tensor.name = tensor.name, f"{tensor.name}/fp16"
            cast = helper.make_node("Cast", [tensor.name], [wide], to=TensorProto.FLOAT)
            graph.node.insert(0, cast)


def _unfuse_head_norms(graph, attention):
    """The nodes that do the Q and K norms of `attention`, which the CPU provider refuses."""
    epsilon = remove_attribute(attention, "qk_norm_epsilon", 1e-6)
    sizes = {tensor.name: tensor.dims[0] for tensor in graph.initializer if tensor.dims}
    nodes = []
    for index, weight in enumerate(attention.input[QUERY_NORM_INPUT:]):
        source = attention.input[index]
        by_head, shape, heads, normed, result = (f"{source}/norm{step}" for step in range(5))
        nodes += [
            helper.make_node("Constant", [], [by_head], value_ints=[0, -1, sizes[weight]]),
            helper.make_node("Shape", [source], [shape]),
            helper.make_node("Reshape", [source, by_head], [heads]),
            helper.make_node(
                "SimplifiedLayerNormalization", [heads, weight], [normed], epsilon=epsilon
            ),
            helper.make_node("Reshape", [normed, shape], [result]),
        ]
        attention.input[index] = result
    del attention.input[QUERY_NORM_INPUT - 2 :]
    return nodes


def _simplify_attention(graph):
    """A full-length cache and separate norms give the same logits, on every ONNX Runtime."""
    nodes = []
    for node in graph.node:
        if node.op_type == "GroupQueryAttention":
            remove_attribute(node, "sliding_window_cache")
            if any(node.input[QUERY_NORM_INPUT : QUERY_NORM_INPUT + 2]):
                nodes += _unfuse_head_norms(graph, node)
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def session(model, folder=None):
    """`folder` holds the model's weight file, if it has one."""
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    _widen_graph(wide.graph)
    _simplify_attention(wide.graph)
    _widen_weight_file(wide.graph)
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_prepacking", "1")
    if folder:
        options.add_session_config_entry(WEIGHT_FOLDER_KEY, str(folder))
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return ort.InferenceSession(wide.SerializeToString(), options, ["CPUExecutionProvider"])


def widen(feeds):
    return {
        name: array.astype(np.float32) if array.dtype.name in ("float16", "bfloat16") else array
        for name, array in feeds.items()
    }


def run(model, feeds):
    return session(model).run(None, widen(feeds))
