"""Checking that a policy whose arrays go by position means the same on another environment."""

from bellmesh.core.errors import InputError
from bellmesh.core.spaces import Space
from bellmesh.core.spaces.naming import require_same_order
from bellmesh.envs.environment import Environment
from bellmesh.envs.models.pomdp import POMDP


def spaces_of(observations: Space, actions: Space, hidden: Space | None = None) -> dict[str, Space]:
    """Spaces under the words that messages use. Only what tracks beliefs depends on a POMDP's `hidden` states."""
    return {"observation": observations, "action": actions} | ({"hidden state": hidden} if hidden else {})


def require_same_names(own: dict[str, Space], given: dict[str, Space]) -> None:
    """Raise unless each space that is `given` lists the same names as its namesake, in the same order."""
    for kind, space in given.items():
        require_same_order(own.get(kind, space), space, kind)


def shapes_of(observations: Space, actions: Space) -> list[str]:
    """Their sizes in words, which is how `policy.npz` records them."""
    return [f"{observations.summary} observations", f"{actions.summary} actions"]


def require_shapes(own: list[str], env: Environment) -> None:
    if own != (given := shapes_of(env.description.observations, env.description.actions)):
        raise InputError(f"The policy is for {' and '.join(own)}, and the environment has {' and '.join(given)}.")


def pomdp_for(env: Environment, own: POMDP | None = None) -> POMDP:
    """The model with which to track beliefs: the environment's, or else the policy's `own`."""
    if not (pomdp := env if isinstance(env, POMDP) else own):
        raise InputError("The policy acts on beliefs, so it needs the POMDP's model as the environment.")
    return pomdp
