"""One exception for each of the API's error codes, and the two that arise in the client."""

from ._codes import *  # noqa: F403
from ._codes import RametError, Unavailable
from .records import ExecResult

BY_CODE = {error.code: error for error in RametError.__subclasses__()}


class ConnectionLost(Unavailable):
    """The connection broke during the call, which may or may not have taken effect."""


class CommandFailed(RametError):
    """A command that ran with `check=True` didn't exit with 0."""

    code = "commandFailed"

    def __init__(self, command: str, result: ExecResult) -> None:
        super().__init__(command, result)
        self.command = command
        self.result = result

    def __str__(self) -> str:
        ending = "timed out" if self.result.timed_out else f"exited with {self.result.exit_code}"
        last_output = (self.result.stdout[-1000:] + self.result.stderr[-1000:]).rstrip()
        return f"`{self.command}` {ending}" + (f":\n{last_output}" if last_output else "")
