"""`load_policy`: any policy as a Python function."""

import logging

from bellmesh.agents.contract import Policy
from bellmesh.agents.policies import loading
from bellmesh.commands.unused import trust_notes
from bellmesh.core.objective import choose_objective
from bellmesh.options.commands import LoadPolicyOptions
from bellmesh.options.declaration import takes
from bellmesh.server.resolve import resolve


@takes(LoadPolicyOptions)
def load_policy(options: LoadPolicyOptions) -> Policy:
    """Any policy, matched to `env`. Call it with an observation to get an action, both in the environment's own values.

    With `trust`, a folder may run code that this user's Bellmesh has no record of.
    """
    environment = resolve(options.env, options.env_options)
    objective = choose_objective(environment.description.objective)
    policy = loading.load_policy(options.policy, environment, objective, options.trust)
    for note in trust_notes(options, options.policy):
        logging.getLogger("bellmesh").warning("%s", note)
    return policy
