"""The built-in learners by name. A new one needs a line in `_HOMES`."""

import importlib
from typing import cast

from bellmesh.agents.contract import LearnerClass

_HOMES = {
    "actor-critic": "td.actor_critic:ActorCritic",
    "adp": "model_based.adp:ADP",
    "bamcp": "bayesian.bamcp:BAMCP",
    "bayesian-actor-critic": "bayesian.actor_critic:BayesianActorCritic",
    "bayesian-opponent": "bayesian.opponent:BayesianOpponent",
    "bayesian-q": "bayesian.q_learning:BayesianQ",
    "beb": "bayesian.beb:BEB",
    "cacla": "td.gaussian_actor:CACLA",
    "direct-utility": "passive.direct_utility:DirectUtility",
    "double-q": "td.q_learning:DoubleQ",
    "evolution": "policy_search.evolution:Evolution",
    "expected-sarsa": "td.sarsa:ExpectedSarsa",
    "gp-sarsa": "bayesian.gp_sarsa:GPSarsa",
    "gptd": "bayesian.gptd:GPTD",
    "lspi": "least_squares.lspi:LSPI",
    "lstd": "least_squares.lstd:LSTD",
    "passive-adp": "passive.passive_adp:PassiveADP",
    "pomcp": "model_based.pomcp:POMCP",
    "psrl": "bayesian.psrl:PSRL",
    "q-learning": "td.q_learning:QLearning",
    "sarsa": "td.sarsa:Sarsa",
    "td": "passive.td:TD",
    "ucbvi": "model_based.ucbvi:UCBVI",
    "ucrl2": "model_based.ucrl2:UCRL2",
}
NAMES = tuple(sorted(_HOMES))


def learner_class(name: str) -> LearnerClass:
    """The class of a built-in learner, which is imported only now."""
    module, _, cls = _HOMES[name].partition(":")
    return cast(LearnerClass, getattr(importlib.import_module(f"bellmesh.agents.learners.{module}"), cls))
