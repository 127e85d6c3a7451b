"""What brolly says through ONNX Runtime's logger."""


def warnings(capfd):
    """The lines since the last call, at a log level of WARNING."""
    return [line for line in capfd.readouterr().err.splitlines() if " brolly] " in line]
