#!/usr/bin/env python3
"""Run a job as a KubeRay RayJob, print its log, copy its results here, and exit with its status."""

import argparse
import base64
import hashlib
import importlib.metadata
import json
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from job_files import JOB, files_of

from bellmesh.core.archives import RESULT
from bellmesh.core.errors import BellmeshError, InputError
from bellmesh.core.files import replacing
from bellmesh.core.terminal import escaped
from bellmesh.options.job_file import cluster_command, read_job
from bellmesh.server.cluster.ray_cluster import QUIET

T = TypeVar("T")

START_SECONDS = 900
KEPT_SECONDS = 600
POLL_SECONDS = 2.0
ANSWER_SECONDS = 120.0
LOG_SECONDS = 10.0
FILES, RESULTS = "/job", "/results"
MARK = ".copied-from"
ENDED = ("Complete", "Failed", "ValidationFailed")
NO_SUCH_THING = r"\(NotFound\)|array index out of bounds"
"""What kubectl says of an object that is not there, and of the first of no pods."""


def manifests(name: str, files: dict[str, bytes], folder: str, given: argparse.Namespace) -> list[dict[str, Any]]:
    """The ConfigMap that holds the job's files, and the RayJob that runs it."""
    keys = {path: f"file-{index}" for index, path in enumerate(files)}

    def pod(cpus: int, is_head: bool) -> dict[str, Any]:
        size = {"cpu": str(cpus), "memory": given.memory}
        container: dict[str, Any] = {
            "name": "ray",
            "image": given.image,
            "resources": {"requests": size, "limits": size},
            # A worker makes the environment again, so it must find the same files at the same paths.
            "workingDir": FILES,
            "volumeMounts": [{"name": "job", "mountPath": FILES}],
        }
        container["env"] = [{"name": key, "value": value} for key, value in QUIET.items()]
        items = [{"key": key, "path": path} for path, key in keys.items()]
        volumes = [{"name": "job", "configMap": {"name": name, "items": items}}]
        if is_head:
            container["volumeMounts"].append({"name": "results", "mountPath": RESULTS})
            volumes.append({"name": "results", "persistentVolumeClaim": {"claimName": given.volume}})
        security = {"runAsNonRoot": True, "fsGroup": 1000}
        return {"spec": {"containers": [container], "securityContext": security, "volumes": volumes}}

    workers = {
        "groupName": "workers",
        "rayStartParams": {"num-cpus": str(given.cpus)},
        "template": pod(given.cpus, False),
    }
    cluster = {
        "rayVersion": importlib.metadata.version("ray"),
        "authOptions": {"mode": "token"},
        "headGroupSpec": {"rayStartParams": {"num-cpus": "0"}, "template": pod(1, True)},
        "workerGroupSpecs": [workers | dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), given.nodes)],
    }
    spec = {
        # KubeRay pastes this into a line of Bash, and Ray joins its words again for another shell.
        # So it is one command, and none of its words needs quoting.
        "entrypoint": f"env -C {FILES} bellmesh launch {JOB} --address auto --out {RESULTS}/{folder}",
        "shutdownAfterJobFinishes": True,
        "ttlSecondsAfterFinished": KEPT_SECONDS,
        "preRunningDeadlineSeconds": START_SECONDS,
        "rayClusterSpec": cluster,
    }
    data = {keys[path]: base64.b64encode(content).decode() for path, content in files.items()}
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "binaryData": data},
        {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": name}, "spec": spec},
    ]


def say(message: str) -> None:
    print(escaped(message, keep="\n"), file=sys.stderr, flush=True)


def kubectl(*arguments: str, text: str | None = None, seconds: float | None = ANSWER_SECONDS) -> str:
    try:
        done = subprocess.run(
            ["kubectl", *arguments], input=text, capture_output=True, text=True, errors="replace", timeout=seconds
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BellmeshError(f"kubectl {arguments[0]} failed: {error}.") from None
    if done.returncode:
        raise BellmeshError(f"kubectl {arguments[0]} ended with status {done.returncode}: {done.stderr.strip()}")
    sys.stderr.write(done.stderr)
    return done.stdout


def patiently[T](attempt: Callable[[], T], seconds: float) -> T:
    """Try until it works, until it has failed for that long, or until the cluster says that there is no such thing."""
    give_up, pause = time.monotonic() + seconds, 0.1
    while True:
        try:
            return attempt()
        except BellmeshError as error:
            if re.search(NO_SUCH_THING, str(error)) or time.monotonic() >= give_up:
                raise
            say(f"{error} Trying again.")
        time.sleep(pause)
        pause = min(2 * pause, 5 * POLL_SECONDS)


def status_of(name: str) -> dict[str, Any]:
    answer = kubectl("get", "rayjob", name, "--output", "json")
    try:
        return dict(json.loads(answer).get("status") or {})
    except ValueError, TypeError, AttributeError:
        raise BellmeshError(f"kubectl get did not answer with a RayJob: {answer[:100]!r}.") from None


def head_of(status: dict[str, Any]) -> str:
    selector = f"ray.io/cluster={status.get('rayClusterName')},ray.io/node-type=head"
    head = kubectl("get", "pods", "--selector", selector, "--output", "jsonpath={.items[0].metadata.name}").strip()
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", head):
        raise BellmeshError(f"kubectl get did not answer with the head's name: {head[:100]!r}.")
    return head


def fetch(status: dict[str, Any], folder: str, out: Path, given: argparse.Namespace) -> None:
    """Copy the run folder to `out`, which is not touched unless the folder arrives with its result.

    `kubectl cp` succeeds even if there is nothing to copy, and `out` may hold an earlier result, so the result is
    looked for in a new folder.
    """
    with tempfile.TemporaryDirectory(prefix="bellmesh-") as staging:

        def copied() -> Path:
            fresh = Path(tempfile.mkdtemp(dir=staging))
            try:
                kubectl("cp", f"{head_of(status)}:{RESULTS}/{folder}", str(fresh), seconds=None)
            except BellmeshError:
                shutil.rmtree(fresh)
                raise
            return fresh

        fresh = patiently(copied, given.patience)
        if not holds_result(fresh, read_job(given.job).get("shard")):
            raise BellmeshError(f"Ray says that the job succeeded, but no {RESULT} came from {RESULTS}/{folder}.")
        try:
            out.mkdir(parents=True, exist_ok=True)
            (out / MARK).write_text(given.volume)
            for path in sorted(filter(Path.is_file, fresh.rglob("*")), key=lambda path: path.name == RESULT):
                (target := out / path.relative_to(fresh)).parent.mkdir(parents=True, exist_ok=True)
                with path.open("rb") as source, replacing(target) as file:
                    shutil.copyfileobj(source, file)
        except OSError as error:
            raise BellmeshError(f"Cannot write the results to {out}: {error.strerror}.") from None


def holds_result(run: Path, shard: object) -> bool:
    """Whether a copied folder has its result. A shard of a comparison has a folder of its own."""
    try:
        if shard is not None:
            from bellmesh.results.comparison import shard_name

            run /= shard_name(*map(int, str(shard).split("/")))
        return isinstance(json.loads((run / RESULT).read_bytes()), dict)
    except OSError, ValueError:
        return False


def follow(name: str, folder: str, out: Path, given: argparse.Namespace) -> int:
    """Wait for the job to end, and return its exit status. Raises if its status or its results cannot be had."""
    while (status := patiently(lambda: status_of(name), given.patience)).get("jobDeploymentStatus") not in ENDED:
        time.sleep(POLL_SECONDS)
    if status.get("jobStatus"):
        try:
            print(patiently(lambda: kubectl("logs", f"job/{name}"), min(LOG_SECONDS, given.patience)), end="")
        except BellmeshError as error:
            say(f"The job's log is not shown. {error}")
    if status.get("jobStatus") != "SUCCEEDED":
        say(message := str(status.get("message") or "The job failed."))
        return int(code[1]) if (code := re.search(r"exit code ([1-9]\d*)", message)) else 1
    fetch(status, folder, out, given)
    return 0


def run(name: str, objects: str, folder: str, out: Path, given: argparse.Namespace) -> int:
    """Create the job and follow it, and return its exit status.

    It is deleted only once its outcome is here, if it could not be made, or if the user interrupts.
    """
    deletion = "delete", f"rayjob/{name}", f"configmap/{name}", "--ignore-not-found"

    def delete() -> None:
        try:
            kubectl(*deletion)
        except BellmeshError as error:
            say(f"{error}\nThe job may still be on the cluster. To remove it: kubectl {' '.join(deletion)}")

    try:
        if not given.attach:
            try:
                kubectl("create", "--filename", "-", text=objects)
            except BellmeshError:
                delete()  # One of the two objects may have been made.
                raise
            say(f"Started the RayJob {name}.")
        try:
            status = follow(name, folder, out, given)
        except BellmeshError as error:
            raise BellmeshError(
                f"{error}\nNothing was deleted, and the run is kept on the volume {given.volume}, in {folder}. "
                f"To follow this job again, add --attach {name}. If its pods have gone, the same command without "
                f"that continues the run and copies it. To remove the job: kubectl {' '.join(deletion)}"
            ) from None
    except KeyboardInterrupt:
        say(f"Interrupted, so {name} is deleted. The same command continues from its last checkpoint.")
        status = 130
    delete()
    return status


def check(job: dict[str, object], given: argparse.Namespace) -> None:
    """Refuse bad options, and a job that cannot run here, before anything is made on the cluster."""
    if min(given.nodes, given.cpus) < 1:
        raise InputError("--nodes and --cpus must be at least 1.")
    if not given.patience >= 0:
        raise InputError("--patience must be at least 0.")
    cluster_command(job, given.job)
    if "address" in job:
        raise InputError(f"{given.job.name} has an address, but this launcher makes a Ray cluster for the job.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("--image", required=True, help="built from deploy/Dockerfile")
    parser.add_argument("--volume", required=True, help="a PersistentVolumeClaim, on which the run can continue")
    parser.add_argument("--nodes", type=int, default=1)
    parser.add_argument("--cpus", type=int, default=2, help="for each node")
    parser.add_argument("--memory", default="4Gi", help="for each node")
    parser.add_argument("--file", action="append", default=[], help="another file or folder that the job reads")
    parser.add_argument(
        "--in-image", metavar="PATH", action="append", default=[], help="one that the job names, and that is not sent"
    )
    parser.add_argument(
        "--patience", metavar="SECONDS", type=float, default=600, help="how long kubectl may go on failing"
    )
    parser.add_argument("--attach", metavar="NAME", help="follow the RayJob that this command started earlier")
    parser.add_argument("--print", action="store_true", help="print the manifests, and do no more")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        check(job := read_job(given.job), given)
        out = Path(str(job.get("out", f"runs/{given.job.stem}"))).expanduser()
        place = hashlib.sha256(bytes(out.resolve())).hexdigest()[:8]
        folder = f"{re.sub(r'[^A-Za-z0-9_-]', '_', out.name)[:200]}-{place}"
        name = given.attach or f"bellmesh-{place}-{secrets.token_hex(3)}"
        if not re.fullmatch(f"bellmesh-{place}-[0-9a-f]+", name):
            raise InputError(f"{name} is not a RayJob that was started for {out}.")
        items = manifests(name, files_of(given.job, given.file, given.in_image), folder, given)
        objects = json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2)
        if given.print:
            print(objects)
            return 0
        is_ours = (out / MARK).is_file() and (out / MARK).read_text() == given.volume
        if out.exists() and not is_ours and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"{out} holds something other than this job's results. Use another folder.")
        return run(name, objects, folder, out, given)
    except BellmeshError as error:
        say(f"Error: {error}")
        return error.exit_status


if __name__ == "__main__":
    sys.exit(main())
