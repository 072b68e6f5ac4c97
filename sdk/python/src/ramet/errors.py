"""One exception for each of the API's error codes, and the two that arise in the client."""

from typing import ClassVar

from .records import ExecResult


class RametError(Exception):
    """The base of all that the SDK raises."""

    code: ClassVar[str]
    """The name that `ErrorCode` has for it in api.capnp."""


class Internal(RametError):
    """A fault in Ramet or its host, or a code that this SDK doesn't know."""

    code = "internal"


class InvalidArgument(RametError):
    """The request is wrong as it stands."""

    code = "invalidArgument"


class NotFound(RametError):
    """Nothing that this token may see has this id or name."""

    code = "notFound"


class Unauthenticated(RametError):
    """The token is missing, wrong, expired or revoked."""

    code = "unauthenticated"


class PermissionDenied(RametError):
    """The token's scope, or the rights of the guest's user, don't allow this."""

    code = "permissionDenied"


class WrongState(RametError):
    """The object's state doesn't allow this."""

    code = "wrongState"


class NoCapacity(RametError):
    """The node lacks the room. Nothing was created."""

    code = "noCapacity"


class Unavailable(RametError):
    """A passing condition. A call that is safe to repeat has been repeated already."""

    code = "unavailable"


class ConnectionLost(Unavailable):
    """The connection broke during the call, which may or may not have taken effect."""


class DeadlineExceeded(RametError):
    """The guest or its VMM didn't answer in time."""

    code = "deadlineExceeded"


class Corrupt(RametError):
    """Stored bytes failed their check."""

    code = "corrupt"


class Incompatible(RametError):
    """A format, a call or a CPU feature that the node can't handle."""

    code = "incompatible"


class GuestFailed(RametError):
    """The guest or its agent crashed, or broke the protocol."""

    code = "guestFailed"


class ProgramNotFound(RametError):
    """The guest has no such program."""

    code = "programNotFound"


class DirectoryNotFound(RametError):
    """The guest has no such working directory."""

    code = "directoryNotFound"


class UserNotFound(RametError):
    """The guest has no such user."""

    code = "userNotFound"


class AlreadyExists(RametError):
    """Something else has this name."""

    code = "alreadyExists"


class CursorExpired(RametError):
    """The events after this cursor are no longer kept. Subscribe from now, and list again."""

    code = "cursorExpired"


class FileNotFound(RametError):
    """The guest or the repository has nothing at this path."""

    code = "fileNotFound"


class PortClosed(RametError):
    """Nothing listens on this port of the guest."""

    code = "portClosed"


class QuotaExceeded(RametError):
    """The tenant's quota doesn't allow it. Nothing was created."""

    code = "quotaExceeded"


class StepFailed(RametError):
    """A step of a spec, or the start of a service. The message names it, and ends with its output."""

    code = "stepFailed"


class RemoteFailed(RametError):
    """Another git server can't be reached, or refuses."""

    code = "remoteFailed"


BY_CODE = {error.code: error for error in RametError.__subclasses__()}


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
