"""What a run would launch on a fake GPU, which FAKE_GPU_SURVEY keeps from computing it."""

from collections import namedtuple

import numpy as np
import onnxruntime as ort

from support.graph import element_type

Launch = namedtuple("Launch", "kernel blocks block_bytes thread_accesses")


def survey(brolly, session, blanks, report):
    metadata = brolly.devices[0].ep_metadata
    device = "gpu", int(metadata["device_id"]), int(metadata["memory_vendor_id"])
    binding = session.io_binding()
    for name, x in blanks.items():
        value = ort.OrtValue.ortvalue_from_shape_and_type(x.shape, element_type(x.dtype), *device)
        # Recycled memory would hold indices that are out of range.
        if np.dtype(x.dtype).kind == "i":
            value.update_inplace(np.zeros(x.shape, x.dtype))
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        binding._iobinding.bind_output(output.name, ort.OrtDevice.make(*device)._get_c_device())
    report.write_text("")
    with brolly.computing():
        session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    rows = map(str.split, report.read_text().splitlines())
    return [Launch(kernel, *map(int, figures)) for kernel, *figures in rows]
