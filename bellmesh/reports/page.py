"""Reading a run folder, and writing its page."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from bellmesh.core.archives import RESULT, read_arrays, read_json, read_settings
from bellmesh.core.errors import InputError, some
from bellmesh.options.commands import ReportOptions
from bellmesh.options.declaration import takes
from bellmesh.reports import sections
from bellmesh.results.comparison import Comparison, Scores, shard_name
from bellmesh.results.tables import VIEW
from bellmesh.server.runs.coordinator import curve_in
from bellmesh.server.runs.folder import FINAL, RunFolder, latest_checkpoint

PAGE = "report.html"
_WAIT_SECONDS = 30.0


@dataclass(frozen=True)
class Report:
    """The files that `report` wrote."""

    page: Path
    pictures: list[Path]
    comparison: Comparison | None = None
    """For a comparison: its result, with the shards joined."""

    def to_json(self) -> dict[str, object]:
        """The object that `--json` prints."""
        files: dict[str, object] = {"page": str(self.page), "pictures": list(map(str, self.pictures))}
        return files | (self.comparison.to_json() if self.comparison else {})


@takes(ReportOptions)
def report(options: ReportOptions) -> Report:
    """Write `report.html`, which needs no other file, and a PNG of each picture. The run need not have finished."""
    path = Path(options.folder).expanduser()
    settings, comparison = read_settings(path), None
    result = read_json(path / RESULT) or {}
    if settings["command"] == "compare":
        comparison = _comparison(path, settings)
        result, body = comparison.to_json(), list(sections.of_comparison(comparison))
    else:
        body = _body(path, settings, result)
    title = f"{result.get('environment', path.resolve().name)}: {settings['command']}"
    if agent := settings.get("agent"):
        title += f" {agent}"
    body.append(sections.listing("Settings and versions", settings))
    template = jinja2.Template(
        resources.files(__package__).joinpath("page.html").read_text("utf-8"), autoescape=True, trim_blocks=True
    )
    page = template.render(
        title=title, notes=result.get("notes", ()), sections=body, base64=lambda png: base64.b64encode(png).decode()
    )
    pictures = {section.file: section.picture for section in body if section.picture}
    for name, content in (pictures | {PAGE: page.encode(errors="replace")}).items():
        with RunFolder(path, {}).writing(name) as file:
            file.write(content)
    return Report(path / PAGE, [path / name for name in pictures], comparison)


def _body(path: Path, settings: Mapping[str, object], result: dict[str, Any]) -> list[sections.Section]:
    """The sections for any run but a comparison. If training is unfinished, it adds a note to `result`."""
    costs = bool(result.get("costs", settings.get("costs")))
    body: list[sections.Section] = []
    if settings["command"] == "serve-agent":
        body += sections.of_served(path, costs)
    elif result:
        body.append(sections.listing("Result", result))
    if settings["command"] == "train":
        curves = [curve_in(arrays) for arrays in (read_arrays(path / FINAL), latest_checkpoint(path)[0]) if arrays]
        if not curves:
            raise InputError(f"{path} has no results yet.")
        curve = max(curves, key=lambda one: int(one["steps"][-1]))
        if curve["steps"][-1] != result.get("steps"):
            result["notes"] = [*result.get("notes", ()), f"Unfinished: the curves go to step {curve['steps'][-1]:,}."]
        if not curve["regret"].any():
            del curve["regret"]
        body += sections.of_curve(curve | {"total_reward": curve["total_reward"] * (-1 if costs else 1)}, costs)
    if not body:
        raise InputError(f"{path} has no results yet.")
    return [body[0], *sections.of_tables(result, read_arrays(path / VIEW) or {}), *body[1:]]


def _comparison(path: Path, settings: dict[str, Any]) -> Comparison:
    """A comparison's result from its checkpoints, with a note of what is unfinished.

    If `path` holds shards, those that go to the most steps are joined, and the joined result is saved there.
    """
    shards = None if "shard" in settings else settings["shards"]
    folders = [path] if shards is None else [path / shard_name(index, shards) for index in range(shards)]
    found = {i: Scores.of(arrays) for i, one in enumerate(folders) if (arrays := latest_checkpoint(one)[0])}
    if not found:
        raise InputError(f"{path} has no results yet.")
    longest = max(found.values(), key=lambda scores: int(scores.marks[-1]))
    found = {i: scores for i, scores in found.items() if scores.marks[-1] == longest.marks[-1]}
    joined = Scores.empty(
        longest.about, longest.marks, np.unique(np.concatenate([one.seeds for one in found.values()]))
    )
    for scores in found.values():
        joined.take(scores)
    if shards is None:
        return Comparison.of(joined, ["Unfinished: the same command continues it."] * (not joined.done.all()))
    wanted = max(one.about["seeds"] for one in found.values())
    whole = {i for i, one in found.items() if one.done.all() and len(one.seeds) == len(range(i, wanted, shards))}
    missing = sorted({*range(shards)} - whole)
    notes = [f"Missing or unfinished shards: {some((f'{i}/{shards}' for i in missing), 50)}."] * bool(missing)
    comparison = Comparison.of(joined, notes, missing_shards=missing)
    with RunFolder(path, settings, _WAIT_SECONDS) as folder:
        comparison.save(folder)
    return comparison
