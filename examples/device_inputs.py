"""Keeps tensors on the GPU from one run to the next, so that nothing crosses the bus in between.

    python device_inputs.py

The model is one step of a Markov chain, and each run's output is the next run's input.
"""

import numpy as np
import onnx
import onnxruntime as ort

import onnxruntime_ep_brolly as brolly

STATES, STEPS = 64, 20


def make_model(transitions: np.ndarray) -> bytes:
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21]>
        step (float[batch, {STATES}] before) => (float[batch, {STATES}] after) {{
            after = MatMul(before, transitions)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(transitions, "transitions"))
    return model.SerializeToString()


def to_device(array: np.ndarray, device: ort.OrtEpDevice) -> ort.OrtValue:
    facts = device.ep_metadata
    if facts["backend"] == "cpu":
        return ort.OrtValue.ortvalue_from_numpy(array.copy())
    return ort.OrtValue.ortvalue_from_numpy(
        array, "gpu", int(facts["device_id"]), int(facts["memory_vendor_id"])
    )


def bytes_copied() -> int:
    return brolly.counter("bytes_to_device") + brolly.counter("bytes_to_host")


def main() -> None:
    transitions = np.random.default_rng(0).dirichlet([0.05] * STATES, STATES).astype(np.float32)
    start = np.eye(4, STATES, dtype=np.float32)

    ort.register_execution_provider_library(brolly.get_ep_name(), brolly.get_library_path())
    device = next(d for d in ort.get_ep_devices() if d.ep_name == brolly.get_ep_name())
    options = ort.SessionOptions()
    options.add_provider_for_devices([device], {"strict": "1"})
    session = ort.InferenceSession(make_model(transitions), options)

    current, spare = to_device(start, device), to_device(start, device)
    binding = session.io_binding()
    before = bytes_copied()
    for _ in range(STEPS):
        binding.bind_ortvalue_input("before", current)
        binding.bind_ortvalue_output("after", spare)
        session.run_with_iobinding(binding)
        current, spare = spare, current
    copied = bytes_copied() - before

    backend = device.ep_metadata["backend"]
    error = np.abs(current.numpy() - start @ np.linalg.matrix_power(transitions, STEPS)).max()
    print(f"{brolly.counter(f'runs.{backend}')} runs on {backend}, {copied} bytes copied")
    print(f"largest difference from numpy: {error:.1e}")


if __name__ == "__main__":
    main()
