"""Generated from the schema by `scripts/sdk python generate`. Do not edit."""

from typing import ClassVar

__all__ = [
    "AlreadyExists",
    "Corrupt",
    "CursorExpired",
    "DeadlineExceeded",
    "DirectoryNotFound",
    "FileNotFound",
    "GuestFailed",
    "Incompatible",
    "Internal",
    "InvalidArgument",
    "NoCapacity",
    "NotFound",
    "PermissionDenied",
    "PortClosed",
    "ProgramNotFound",
    "QuotaExceeded",
    "RametError",
    "RemoteFailed",
    "StepFailed",
    "Unauthenticated",
    "Unavailable",
    "UserNotFound",
    "WrongState",
]


class RametError(Exception):
    """The base of all that the SDK raises."""

    code: ClassVar[str]
    """The name that `ErrorCode` has for it in api.capnp."""


class Internal(RametError):
    """A fault in Ramet or its host. Treat codes that you don't know like this one."""

    __module__ = "ramet"
    code = "internal"


class InvalidArgument(RametError):
    """The request is wrong as it stands."""

    __module__ = "ramet"
    code = "invalidArgument"


class NotFound(RametError):
    """Nothing that this token may see has this id."""

    __module__ = "ramet"
    code = "notFound"


class Unauthenticated(RametError):
    """The token is missing, wrong, expired or revoked."""

    __module__ = "ramet"
    code = "unauthenticated"


class PermissionDenied(RametError):
    """The token's scope, or the rights of the guest's user, don't allow this."""

    __module__ = "ramet"
    code = "permissionDenied"


class WrongState(RametError):
    """The object's state doesn't allow this."""

    __module__ = "ramet"
    code = "wrongState"


class NoCapacity(RametError):
    """The node lacks the room. Nothing was created."""

    __module__ = "ramet"
    code = "noCapacity"


class Unavailable(RametError):
    """A passing condition: try again."""

    __module__ = "ramet"
    code = "unavailable"


class DeadlineExceeded(RametError):
    """The guest or its VMM didn't answer in time."""

    __module__ = "ramet"
    code = "deadlineExceeded"


class Corrupt(RametError):
    """Stored bytes failed their check."""

    __module__ = "ramet"
    code = "corrupt"


class Incompatible(RametError):
    """A format, protocol or CPU feature that this node can't handle."""

    __module__ = "ramet"
    code = "incompatible"


class GuestFailed(RametError):
    """The guest or its agent crashed, or broke the protocol."""

    __module__ = "ramet"
    code = "guestFailed"


class ProgramNotFound(RametError):
    """exec: the guest has no such program."""

    __module__ = "ramet"
    code = "programNotFound"


class DirectoryNotFound(RametError):
    """exec: the guest has no such working directory."""

    __module__ = "ramet"
    code = "directoryNotFound"


class UserNotFound(RametError):
    """exec: the guest has no such user."""

    __module__ = "ramet"
    code = "userNotFound"


class AlreadyExists(RametError):
    """Something else has this name."""

    __module__ = "ramet"
    code = "alreadyExists"


class CursorExpired(RametError):
    """The events after this cursor are no longer kept. Subscribe from now, and list again."""

    __module__ = "ramet"
    code = "cursorExpired"


class FileNotFound(RametError):
    """The guest or the repository has nothing at this path."""

    __module__ = "ramet"
    code = "fileNotFound"


class PortClosed(RametError):
    """Nothing listens on this port of the guest."""

    __module__ = "ramet"
    code = "portClosed"


class QuotaExceeded(RametError):
    """The tenant's quota doesn't allow it. Nothing was created."""

    __module__ = "ramet"
    code = "quotaExceeded"


class StepFailed(RametError):
    """A step of a recipe, or the start of a service. The message names it, and ends with its
    output."""

    __module__ = "ramet"
    code = "stepFailed"


class RemoteFailed(RametError):
    """A git server or a granted service can't be reached, or refuses. Or the bucket refuses."""

    __module__ = "ramet"
    code = "remoteFailed"
