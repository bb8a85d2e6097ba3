"""A client whose token has been recognised, and the checks that operations make of it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, get_args

from agentengine._internal.errors import RequestCode, RequestError

Permission = Literal["invoke", "approve", "review", "audit", "admin"]
PERMISSIONS: tuple[Permission, ...] = get_args(Permission)
# Either of these reads any turn and any session.
TO_READ: tuple[Permission, ...] = ("invoke", "audit")
# Who may answer each kind of wait.
ANSWERED_WITH: dict[str, tuple[Permission, ...]] = {
    "approval": ("approve",),
    "review": ("review",),
    "question": ("invoke", "approve"),
}


@dataclass(frozen=True)
class Needs:
    """What it takes to begin an operation."""

    any_of: tuple[Permission, ...]
    # Whether it acts on what all apps share, which a token that is limited to some may not.
    whole_project: bool = False


@dataclass(frozen=True)
class Caller:
    name: str
    # With those that `admin` implies.
    permissions: frozenset[Permission]
    # None for every app.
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
        return any(map(self.may, TO_READ))

    def may_answer(self, kind: str) -> bool:
        return any(map(self.may, ANSWERED_WITH[kind]))

    def may_use(self, app: str) -> bool:
        return self.apps is None or app in self.apps

    def covers(self, other: "Caller") -> bool:
        """Whether it may do everything that `other` may."""
        has_apps = self.apps is None or (other.apps is not None and self.apps >= other.apps)
        return has_apps and self.permissions >= other.permissions

    def admit(self, needs: Needs, operation: str) -> None:
        self.require(operation, *needs.any_of)
        if needs.whole_project and self.apps is not None:
            raise _denied(
                f"{operation} acts on the whole project, and token {self.name!r} is limited to some apps. "
                "Use a token that has no list of apps."
            )

    def require(self, action: str, *any_of: Permission) -> None:
        if self.permissions.isdisjoint(any_of):
            raise _denied(
                f"{action} needs the permission {' or '.join(any_of)}, which token {self.name!r} lacks. "
                "Use a token that has it."
            )

    def require_app(self, app: str, subject: str) -> None:
        """The message does not say which app `subject` belongs to."""
        if not self.may_use(app):
            raise _denied(f"{subject} is outside the apps of token {self.name!r}. Use a token for that app.")


# Every client of an engine that has no tokens.
LOCAL = Caller("local", frozenset(PERMISSIONS))


def _denied(message: str) -> RequestError:
    return RequestError(RequestCode.PERMISSION_DENIED, message)
