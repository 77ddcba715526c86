"""Asking an autoscaling Ray cluster for CPUs, and waiting for them. It grows only when it is asked."""

import contextlib
import json
import logging
import math
import time
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

_GROWING_SECONDS = 600.0
# How long to wait while no node is starting. An autoscaler looks at its requests every five seconds.
_IDLE_SECONDS, _IDLE_SECONDS_WITH_NO_CPUS = 20.0, 120.0

log = logging.getLogger("bellmesh")


class _Autoscaler(NamedTuple):
    """What a cluster's autoscaler last reported."""

    manages_nodes: bool = False
    is_starting_nodes: bool = False
    refused: int = 0
    """A number of CPUs that it was asked for and cannot reach."""


@contextlib.contextmanager
def cpus_requested(wanted: int) -> Iterator[None]:
    """Begin the block once `wanted` CPUs are free, or no more are coming. The request is withdrawn as it ends.

    A cluster that has enough, or whose nodes were started by hand, is asked for nothing and not waited for.
    """
    if _free_cpus() >= wanted or (_total_cpus() and not _on_cluster(_autoscaler).manages_nodes):
        yield
        return
    log.info("The Ray cluster has %g of %d CPUs free. Waiting for it to grow.", _free_cpus(), wanted)
    try:
        give_up = time.monotonic() + _GROWING_SECONDS
        while (short := math.ceil(wanted - _free_cpus())) > 0:
            outcome = _grow_by(short, wanted, give_up)
            if outcome == "refused" and short > 1:  # It starts nothing for a request that is past its limit.
                outcome = _grow_by(1, wanted, give_up)
            if outcome != "grown":
                log.warning("The Ray cluster grew no further, and has %g of %d CPUs free.", _free_cpus(), wanted)
                break
        _on_cluster(_request, min(wanted, math.floor(_total_cpus())))  # A node that came later would stand idle.
        yield
    finally:
        _on_cluster(_request, 0)


def _grow_by(more: int, wanted: int, give_up: float) -> Literal["grown", "refused", "stalled"]:
    """Ask for `more` CPUs than there are, and wait until they come or enough others become free."""
    asked, active = math.floor(_total_cpus()) + more, time.monotonic()
    _on_cluster(_request, asked)
    while _total_cpus() < asked and _free_cpus() < wanted:
        autoscaler, now = _on_cluster(_autoscaler), time.monotonic()
        active = now if autoscaler.is_starting_nodes else active
        patience = _IDLE_SECONDS if _total_cpus() else _IDLE_SECONDS_WITH_NO_CPUS
        if autoscaler.refused == asked:
            return "refused"
        if now > min(give_up, active + patience):
            return "stalled"
        time.sleep(0.25)
    return "grown"


def _free_cpus() -> float:
    import ray

    return float(ray.available_resources().get("CPU", 0))


def _total_cpus() -> float:
    import ray

    return float(ray.cluster_resources().get("CPU", 0))


def _request(cpus: int) -> None:
    from ray.autoscaler.sdk import request_resources

    request_resources(num_cpus=cpus)


def _autoscaler() -> _Autoscaler:
    """Read the autoscaler's report, the one that `ray status` prints. Ray has two, which keep it in different
    places.
    """
    import ray
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.autoscaler._private.util import format_readonly_node_type
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    store = internal_kv_get_gcs_client()
    if is_autoscaler_v2():
        status = GetClusterStatusReply.FromString(store.get_cluster_status(timeout_s=30))
        state = status.autoscaling_state
        return _Autoscaler(
            any(node.ray_node_type_name for node in status.cluster_resource_state.node_states),
            bool(state.pending_instances or state.pending_instance_requests),
            sum(one.count for past in state.infeasible_cluster_resource_constraints for one in past.resource_requests),
        )
    stored = store.internal_kv_get(DEBUG_AUTOSCALING_STATUS.encode(), None)
    if not (report := json.loads(stored or "{}").get("autoscaler_report")):
        return _Autoscaler()
    by_hand = {format_readonly_node_type(node["NodeID"]) for node in ray.nodes()}
    return _Autoscaler(
        bool(report["active_nodes"].keys() - by_hand), bool(report["pending_nodes"] or report["pending_launches"])
    )


def _on_cluster[T](function: Callable[..., T], *args: object) -> T:
    """Call a function inside the cluster. A driver at a ray:// address is outside it, so a task makes the call."""
    import ray
    from ray.util import client

    if not client.ray.is_connected():
        return function(*args)
    result: T = ray.get(ray.remote(num_cpus=0)(function).remote(*args))
    return result
