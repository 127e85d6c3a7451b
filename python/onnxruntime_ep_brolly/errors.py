"""The exception that this package raises for problems that its user can mend."""


class BrollyError(Exception):
    """Its message is one line that names the cause and, where there is one, the remedy."""


class StatusError(BrollyError):
    """A failed call of the C API. `code` is its brolly_code_t."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class OldRuntimeError(BrollyError):
    """The installed ONNX Runtime does not know an operator."""
