"""The run folder of a command, whose identity comes from the command's options."""

from collections.abc import Mapping
from pathlib import Path

from bellmesh.options.declaration import Options
from bellmesh.server.runs.folder import RunFolder


def folder_for(
    options: Options,
    out: Path | str,
    derived: Mapping[str, object],
    definitions: Mapping[str, object] | None = None,
    wait: float = 0.0,
) -> RunFolder:
    """The folder `out`, not yet entered. Its settings are the identity options, and those `derived` from the others."""
    return RunFolder(out, options.settings(derived), wait, definitions, options.identity_defaults())
