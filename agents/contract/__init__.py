"""What the loop, a learner, its parts and a policy promise one another."""

from bellmesh.agents.contract.action_table import ANY_ACTION, ActionTable
from bellmesh.agents.contract.checks import arrays_with_nan, blaming, checked_estimate
from bellmesh.agents.contract.estimate import Estimate, Uncertainty, rms_error
from bellmesh.agents.contract.learner import Learner, LearnerClass, OptionalMethods, learner
from bellmesh.agents.contract.parts import EligibilityTraces, Explorer, Filter, ValueFunction
from bellmesh.agents.contract.policy import Actor, Advice, Chooser, Code, Policy, StoredPolicy, TunableRule, UsersRule
from bellmesh.agents.contract.step import Choice, Legal, Transition, step_of, target
from bellmesh.agents.contract.task import Task, TooManyStates, table_shape
from bellmesh.agents.contract.traits import FREQUENT_MERGES, PLANNED_STATES, Needs, Traits, traits_of

__all__ = [
    "ANY_ACTION",
    "FREQUENT_MERGES",
    "PLANNED_STATES",
    "ActionTable",
    "Actor",
    "Advice",
    "Choice",
    "Chooser",
    "Code",
    "EligibilityTraces",
    "Estimate",
    "Explorer",
    "Filter",
    "Learner",
    "LearnerClass",
    "Legal",
    "Needs",
    "OptionalMethods",
    "Policy",
    "StoredPolicy",
    "Task",
    "TooManyStates",
    "Traits",
    "Transition",
    "TunableRule",
    "Uncertainty",
    "UsersRule",
    "ValueFunction",
    "arrays_with_nan",
    "blaming",
    "checked_estimate",
    "learner",
    "rms_error",
    "step_of",
    "table_shape",
    "target",
    "traits_of",
]
