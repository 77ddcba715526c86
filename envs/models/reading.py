"""Opening a model file as an environment."""

from pathlib import Path

from bellmesh.envs.files.formats import read_table
from bellmesh.envs.models.mdp import MDP
from bellmesh.envs.models.pomdp import POMDP
from bellmesh.envs.tables.model import Model


def read_model(path: Path, case_sensitive: bool | None = None) -> MDP | POMDP:
    """The MDP in a file, or the POMDP if the file has observations.

    In a CSV file, names that differ only in letter case are refused as typing errors, unless `case_sensitive` is
    true. If it is None, the file's own `case_sensitive` column decides.
    """
    found = read_table(path, case_sensitive)
    if isinstance(found, Model):
        return MDP.of(found)
    return POMDP(MDP.of(found.model), found.observations, found.sensor)
