"""A float model as ONNX Runtime's own tools quantise it."""

from pathlib import Path

import onnx
import onnxruntime as ort
from onnxruntime import quantization


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter([feeds])

    def get_next(self):
        return next(self._feeds, None)


def quantise_statically(model, feeds, folder, **settings):
    """Returns the paths of the model with its batch norms folded, and of that quantised."""
    folded, quantised = Path(folder) / "float.onnx", Path(folder) / "quantised.onnx"
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folded)
    ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    # Saving lists every domain that ONNX Runtime knows, which the quantiser's checks refuse.
    saved = onnx.load(folded)
    del saved.opset_import[:]
    saved.opset_import.extend(model.opset_import)
    onnx.save(saved, folded)
    quantization.quantize_static(folded, quantised, _Calibration(feeds), **settings)
    return folded, quantised
