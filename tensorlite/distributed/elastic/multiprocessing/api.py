"""How a signal to ``torchrun`` reaches whoever called it."""

import signal

__all__ = ["SignalException"]


class SignalException(Exception):
    """The ranks have been ended, because this process got the signal ``sigval``."""

    def __init__(self, msg: str, sigval: signal.Signals) -> None:
        super().__init__(msg)
        self.sigval = sigval
