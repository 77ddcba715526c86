"""The result of `check`."""

from dataclasses import dataclass

from bellmesh.results.base import plain


@dataclass(frozen=True)
class Finding:
    """The outcome of one check: what it saw if it passed, and otherwise what to fix."""

    check: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Checkup:
    """The findings of all the checks that applied."""

    environment: str
    passed: bool
    findings: tuple[Finding, ...]

    def to_json(self) -> dict[str, object]:
        """The object that `--json` prints."""
        return {name: plain(value) for name, value in vars(self).items()}
