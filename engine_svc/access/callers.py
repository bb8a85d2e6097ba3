"""Permissions, and the authenticated client against which the operations check them."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, get_args

from agentengine._internal.errors import RequestCode, RequestError

Permission = Literal["invoke", "approve", "review", "audit", "admin"]
PERMISSIONS: tuple[Permission, ...] = get_args(Permission)
# Either of these permissions allows reading any turn and any session.
READ_PERMISSIONS: tuple[Permission, ...] = ("invoke", "audit")
# For each kind of interrupt, the permissions that allow answering it.
ANSWER_PERMISSIONS: dict[str, tuple[Permission, ...]] = {
    "approval": ("approve",),
    "review": ("review",),
    "question": ("invoke", "approve"),
}


@dataclass(frozen=True)
class Requirement:
    """What a caller needs before an operation starts: at least one of some permissions."""

    any_of: tuple[Permission, ...]
    # Whether the operation acts on data that all apps share. A token that is limited to some apps may not do
    # that.
    whole_project: bool = False


@dataclass(frozen=True)
class Caller:
    """An authenticated client: the name of its token, and what that token allows."""

    name: str
    # These include the permissions that `admin` implies.
    permissions: frozenset[Permission]
    # The apps that the caller may use. None means every app.
    apps: frozenset[str] | None = None
    sha256: str = ""
    expires_at: datetime | None = None

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= datetime.now(UTC)

    def may(self, permission: Permission) -> bool:
        return permission in self.permissions

    @property
    def may_read(self) -> bool:
        return any(map(self.may, READ_PERMISSIONS))

    def may_answer(self, kind: str) -> bool:
        return any(map(self.may, ANSWER_PERMISSIONS[kind]))

    def may_use(self, app: str) -> bool:
        return self.apps is None or app in self.apps

    def covers(self, other: "Caller") -> bool:
        """Return whether this caller may do everything that `other` may."""
        has_apps = self.apps is None or (other.apps is not None and self.apps >= other.apps)
        return has_apps and self.permissions >= other.permissions

    def authorize(self, requirement: Requirement, operation: str) -> None:
        """Raise PERMISSION_DENIED unless this caller meets the requirement. The error names `operation`."""
        self.require(operation, *requirement.any_of)
        if requirement.whole_project and self.apps is not None:
            raise _denied(
                f"{operation} acts on the whole project, and token {self.name!r} is limited to some apps. "
                "Use a token that has no list of apps."
            )

    def require(self, action: str, *any_of: Permission) -> None:
        """Raise PERMISSION_DENIED unless this caller has at least one of the permissions."""
        if self.permissions.isdisjoint(any_of):
            raise _denied(
                f"{action} needs the permission {' or '.join(any_of)}, which token {self.name!r} lacks. "
                "Use a token that has it."
            )

    def require_app(self, app: str, subject: str) -> None:
        """Raise PERMISSION_DENIED unless this caller may use the app.

        The error names `subject`, and does not reveal which app it belongs to.
        """
        if not self.may_use(app):
            raise _denied(f"{subject} is outside the apps of token {self.name!r}. Use a token for that app.")


# The caller of every request when the engine has no token file.
LOCAL = Caller("local", frozenset(PERMISSIONS))


def _denied(message: str) -> RequestError:
    return RequestError(RequestCode.PERMISSION_DENIED, message)
