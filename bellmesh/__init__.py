"""Bellmesh: solve and learn Markov decision processes, in one process or across a cluster.

Names are imported when first used, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .agents.controller import Controller as Controller
    from .agents.learner import Estimate as Estimate
    from .agents.learner import Needs as Needs
    from .agents.learner import Task as Task
    from .agents.learner import Transition as Transition
    from .agents.learner import Uncertainty as Uncertainty
    from .agents.learner import learner as learner
    from .agents.learner import target as target
    from .agents.parts.counts import Counts as Counts
    from .agents.parts.exploration import Exploring as Exploring
    from .agents.parts.exploration import best_value as best_value
    from .agents.parts.follower import Follower as Follower
    from .agents.parts.table import Stepping as Stepping
    from .agents.parts.table import Table as Table
    from .agents.state import Averaged as Averaged
    from .agents.state import Derived as Derived
    from .agents.state import Kept as Kept
    from .agents.state import Scratch as Scratch
    from .agents.state import Summed as Summed
    from .agents.state import part as part
    from .checking import check as check
    from .comparing import compare as compare
    from .core.errors import BellmeshError as BellmeshError
    from .core.errors import EnvironmentFault as EnvironmentFault
    from .core.errors import InputError as InputError
    from .core.errors import UnboundedError as UnboundedError
    from .core.kernels import kernel as kernel
    from .core.objective import Objective as Objective
    from .core.spaces import Box as Box
    from .core.spaces import Discrete as Discrete
    from .core.spaces import Tuple as Tuple
    from .envs.games import Game as Game
    from .envs.model import MDP as MDP
    from .envs.pomdp import POMDP as POMDP
    from .envs.simulator import Layout as Layout
    from .envs.simulator import simulator as simulator
    from .evaluating import Evaluation as Evaluation
    from .evaluating import evaluate as evaluate
    from .fitting import Fit as Fit
    from .fitting import fit as fit
    from .inferring import Inference as Inference
    from .inferring import infer_reward as infer_reward
    from .listing import catalogue as catalogue
    from .policies import load_policy as load_policy
    from .reports.page import report as report
    from .runs import Run as Run
    from .scores import Comparison as Comparison
    from .server.resolve import make as make
    from .serving import RemoteEnv as RemoteEnv
    from .serving import serve_env as serve_env
    from .serving_agent import export_log as export_log
    from .serving_agent import serve_agent as serve_agent
    from .solving import POMDPSolution as POMDPSolution
    from .solving import Solution as Solution
    from .solving import solve as solve
    from .tracking import Belief as Belief
    from .tracking import belief as belief
    from .training import train as train

__version__ = "0.1.0"

_HOMES = {
    "agents.learner": "Estimate Needs Task Transition Uncertainty learner target",
    "agents.parts.counts": "Counts",
    "agents.parts.follower": "Follower",
    "agents.parts.exploration": "Exploring best_value",
    "agents.parts.table": "Stepping Table",
    "agents.state": "Averaged Derived Kept Scratch Summed part",
    "checking": "check",
    "core.errors": "BellmeshError EnvironmentFault InputError UnboundedError",
    "core.kernels": "kernel",
    "core.objective": "Objective",
    "core.spaces": "Box Discrete Tuple",
    "envs.model": "MDP",
    "envs.simulator": "Layout simulator",
    "evaluating": "Evaluation evaluate",
    "listing": "catalogue",
    "server.resolve": "make",
    "serving": "RemoteEnv serve_env",
    "serving_agent": "export_log serve_agent",
    "solving": "POMDPSolution Solution solve",
    "runs": "Run",
    "comparing": "compare",
    "scores": "Comparison",
    "reports.page": "report",
    "tracking": "Belief belief",
    "envs.pomdp": "POMDP",
    "envs.games": "Game",
    "agents.controller": "Controller",
    "fitting": "Fit fit",
    "inferring": "Inference infer_reward",
    "policies": "load_policy",
    "training": "train",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'bellmesh' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f".{_HOME_OF[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted(_HOME_OF)
