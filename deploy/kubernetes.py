#!/usr/bin/env python3
"""Run a job as a KubeRay RayJob, print its log, copy its results here, and exit with its status."""

import argparse
import base64
import hashlib
import importlib.metadata
import json
import re
import secrets
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from bellmesh.cli.options import read_job
from bellmesh.core.errors import BellmeshError, InputError
from bellmesh.core.files import read_bytes
from bellmesh.core.user_code import UserCode, is_reference
from bellmesh.server.ray_cluster import QUIET

MOST_BYTES = 700_000
"""A ConfigMap holds a mebibyte, after encoding."""
START_SECONDS = 900
KEPT_SECONDS = 600
JOB, RESULTS = "bellmesh-job.toml", "/results"


def files_of(job_file: Path, more: list[Path]) -> dict[str, bytes]:
    """The job file and the files that it names, under their paths from the current folder."""
    job, files = read_job(job_file), {JOB: read_bytes(job_file)}
    named = [job.get(key) for key in ("env", "agent", "policy", "demonstrations")]
    for name in map(
        str, [*more, *(item for one in named if one for item in (one if isinstance(one, list) else [one]))]
    ):
        path = Path(name.rpartition(":")[0] if is_reference(name) else name)
        if not path.is_file() and path not in more:
            continue
        if path.is_absolute() or ".." in path.parts:
            raise InputError(f"{path} must be named by a path within the current folder, to be sent with the job.")
        if is_reference(name):
            files |= {f"{path.parent / stem}.py": source for stem, source in UserCode.read(name).sources.items()}
        else:
            files[str(path)] = read_bytes(path, MOST_BYTES + 1)
    if sum(map(len, files.values())) > MOST_BYTES:
        raise InputError(f"The job's files are past the limit of {MOST_BYTES:,} bytes. Put large ones in the image.")
    return files


def manifests(name: str, files: dict[str, bytes], folder: str, given: argparse.Namespace) -> list[dict[str, Any]]:
    keys = {path: f"file-{index}" for index, path in enumerate(files)}

    def pod(cpus: int, is_head: bool) -> dict[str, Any]:
        size = {"cpu": str(cpus), "memory": given.memory}
        container: dict[str, Any] = {
            "name": "ray",
            "image": given.image,
            "resources": {"requests": size, "limits": size},
        }
        container["env"] = [{"name": key, "value": value} for key, value in QUIET.items()]
        spec = {"containers": [container], "securityContext": {"runAsNonRoot": True, "fsGroup": 1000}}
        if is_head:
            container["volumeMounts"] = [
                {"name": "job", "mountPath": "/job"},
                {"name": "results", "mountPath": RESULTS},
            ]
            items = [{"key": key, "path": path} for path, key in keys.items()]
            spec["volumes"] = [
                {"name": "job", "configMap": {"name": name, "items": items}},
                {"name": "results", "persistentVolumeClaim": {"claimName": given.volume}},
            ]
        return {"spec": spec}

    command = ["bellmesh", "launch", JOB, "--address", "auto", "--out", f"{RESULTS}/{folder}"]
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
        "entrypoint": f"cd /job && {shlex.join(command)}",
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


def kubectl(*arguments: str, text: str | None = None) -> str:
    try:
        return subprocess.run(["kubectl", *arguments], input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise BellmeshError(f"kubectl failed: {error}") from None


def run(name: str, objects: str, folder: str, out: Path) -> int:
    try:
        kubectl("create", "--filename", "-", text=objects)
        status: dict[str, Any] = {}
        while status.get("jobDeploymentStatus") not in ("Complete", "Failed", "ValidationFailed"):
            time.sleep(2)
            status = json.loads(kubectl("get", "rayjob", name, "--output", "json")).get("status", {})
        if status.get("jobStatus"):
            print(kubectl("logs", f"job/{name}"), end="")
        if status.get("jobStatus") != "SUCCEEDED":
            print(message := status.get("message", "The job failed."), file=sys.stderr)
            return int(code[1]) if (code := re.search(r"exit code ([1-9]\d*)", message)) else 1
        selector = f"ray.io/cluster={status['rayClusterName']},ray.io/node-type=head"
        head = kubectl("get", "pods", "--selector", selector, "--output", "jsonpath={.items[0].metadata.name}")
        out.mkdir(parents=True, exist_ok=True)
        kubectl("cp", f"{head}:{RESULTS}/{folder}", str(out.absolute()))
        return 0
    finally:
        kubectl("delete", f"rayjob/{name}", f"configmap/{name}", "--ignore-not-found")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("--image", required=True, help="built from deploy/Dockerfile")
    parser.add_argument("--volume", required=True, help="a PersistentVolumeClaim, on which the run can continue")
    parser.add_argument("--nodes", type=int, default=1)
    parser.add_argument("--cpus", type=int, default=2, help="for each node")
    parser.add_argument("--memory", default="4Gi", help="for each node")
    parser.add_argument("--file", type=Path, action="append", default=[], help="another file that the job reads")
    parser.add_argument("--print", action="store_true", help="print the manifests, and do no more")
    given = parser.parse_args()
    try:
        if min(given.nodes, given.cpus) < 1:
            raise InputError("--nodes and --cpus must be at least 1.")
        out = Path(str(read_job(given.job).get("out", f"runs/{given.job.stem}")))
        folder = f"{re.sub(r'[^A-Za-z0-9_-]', '_', out.name)}-{hashlib.sha256(bytes(out.resolve())).hexdigest()[:8]}"
        mark, name = out / ".copied-from", f"bellmesh-{secrets.token_hex(4)}"
        items = manifests(name, files_of(given.job, given.file), folder, given)
        objects = json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=2)
        if given.print:
            print(objects)
            return 0
        if out.exists() and any(out.iterdir()) and not (mark.exists() and mark.read_text() == given.volume):
            raise InputError(f"{out} holds something other than this job's results. Use another folder.")
        if (status := run(name, objects, folder, out)) == 0:
            mark.write_text(given.volume)
        return status
    except BellmeshError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_status


if __name__ == "__main__":
    sys.exit(main())
