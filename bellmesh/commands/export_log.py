"""`export-log`: read back what a served agent did."""

import sys
from pathlib import Path

from bellmesh.core.errors import InputError
from bellmesh.core.files import replacing
from bellmesh.options.declaration import takes
from bellmesh.options.services import ExportLogOptions
from bellmesh.server.agent.export import export


@takes(ExportLogOptions)
def export_log(options: ExportLogOptions) -> int:
    """Write a served agent's steps as CSV, to `out` or standard output, even while it serves. Returns how many."""
    folder, out = Path(options.folder), options.out
    if out is None:
        return export(folder, sys.stdout.buffer, for_terminal=sys.stdout.isatty())
    try:
        with replacing(Path(out)) as file:
            return export(folder, file)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}.") from None
