"""Writes a layer of linear attention, whose state has a fixed size however long the sequence."""

from .architecture import Architecture
from .graph import Graph, value_info
from .parameters import Parameters
from .weights import Matrix

GENAI_STATE_NAMES = {
    section: {f"{when}_{kind}_names": f"{when}.%d.{kind}" for kind in ("conv", "recurrent")}
    for section, when in (("inputs", "past"), ("outputs", "present"))
}


def _state(graph: Graph, suffix: str, dtype: str, *shape: int) -> tuple[str, str]:
    past, present = f"past.{suffix}", f"present.{suffix}"
    graph.inputs.append(value_info(past, dtype, ["batch_size", *shape]))
    graph.outputs.append(value_info(present, dtype, ["batch_size", *shape]))
    return past, present


def write_delta_net(
    graph: Graph, parameters: Parameters, x: str, layer: int, model: Architecture, dtype: str
) -> str:
    net = model.delta_net
    assert net is not None
    name, heads = f"model.layers.{layer}.linear_attn", net.value_heads

    def project(source: Parameters, **widths: int) -> list[str]:
        parts = {f"{name}.in_proj_{part}": width for part, width in widths.items()}
        label = f"{name}.in_proj_{''.join(widths)}"
        joined = source.linear(x, label, parts, model.hidden_size, bias=False)
        return graph.split(joined, list(widths.values()))

    def vector(part: str, dtype: str, size: int) -> str:
        return parameters.vector(f"{name}.{part}", dtype, {f"{name}.{part}": size})

    qkv, gate = project(parameters, qkv=net.qkv_width, z=net.value_width)
    decay, rate = project(parameters.unquantized(), a=heads, b=heads)

    taps = Matrix(f"{name}.conv1d.weight", net.qkv_width, net.taps)
    past, present = _state(graph, f"{layer}.conv", dtype, net.taps - 1, net.qkv_width)
    mixed = graph.new_name("mixed")
    graph.node(
        "CausalConvWithState",
        [qkv, parameters.table(taps, (net.qkv_width, 1, net.taps)), "", past],
        [mixed, present],
        activation="silu",
        channels_last=1,
    )

    past, present = _state(
        graph, f"{layer}.recurrent", "float32", heads, net.value_size, net.key_size
    )
    decay_inputs = [vector(part, "float32", heads) for part in ("A_log", "dt_bias")]
    attended = graph.new_name("attended")
    graph.node(
        "GatedDeltaNet",
        [mixed, "", "", "", decay, rate, past, *decay_inputs],
        [attended, present],
        gate_activation="softplus",
        beta_activation="sigmoid",
        qk_l2_norm=1,
    )
    attended = graph.apply("Reshape", attended, graph.constant([0, 0, net.value_width]))
    weight = vector("norm.weight", dtype, net.value_size)
    gated = graph.apply("GatedRMSNorm", attended, weight, gate, epsilon=model.norm_epsilon)
    name = f"{name}.out_proj"
    return parameters.linear(gated, name, {name: model.hidden_size}, net.value_width, bias=False)
