"""The result of `belief`."""

from collections.abc import Sequence
from dataclasses import dataclass

from bellmesh.core.arrays import Floats
from bellmesh.envs.models.mdp import MDP


@dataclass(frozen=True)
class Belief:
    """The probability of each hidden state."""

    environment: str
    belief: Floats
    """The probability of each of `states`."""
    states: Sequence[str]
    model: MDP | None = None
    """The model, if the belief is exact."""
    notes: tuple[str, ...] = ()

    def to_json(self) -> dict[str, object]:
        """The object that `--json` prints."""
        chances = dict(zip(self.states, self.belief.tolist(), strict=True))
        return {"environment": self.environment, "belief": chances, "exact": bool(self.model), "notes": self.notes}
