"""The exception that this package raises for problems that its user can mend."""


class BrollyError(Exception):
    """Its message is one line that names the cause and, where there is one, the remedy."""
