"""A stand-in for kubectl and KubeRay that runs a RayJob on a real Ray. Start it only where there is just loopback.

A pod is a folder under pods/, which holds what the pod's manifest mounts, and a `ray start` in its working directory.
"""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

PODS = Path("pods").absolute()
STATUS, LOG, DASHBOARD = PODS / "status.json", PODS / "log", "http://127.0.0.1:8265"


def start_pod(name, group, files, *options):
    pod, root = group["template"]["spec"], PODS / name
    (container,), volumes = pod["containers"], {volume["name"]: volume for volume in pod.get("volumes", ())}
    root.mkdir()
    for mount in container.get("volumeMounts", ()):
        (place := root / mount["mountPath"].lstrip("/")).mkdir()
        for item in volumes[mount["name"]].get("configMap", {}).get("items", ()):
            (place / item["path"]).parent.mkdir(parents=True, exist_ok=True)
            (place / item["path"]).write_bytes(base64.b64decode(files["binaryData"][item["key"]]))
    options += tuple(f"--{key}={value}" for key, value in group["rayStartParams"].items())
    subprocess.run(
        ["ray", "start", "--object-store-memory=80000000", "--min-worker-port=0", "--max-worker-port=0", *options],
        cwd=root / container.get("workingDir", "/").lstrip("/"),
        env=os.environ | {entry["name"]: entry["value"] for entry in container["env"]},
        check=True,
    )


def operate(files, rayjob):
    from ray.job_submission import JobSubmissionClient

    cluster = rayjob["spec"]["rayClusterSpec"]
    start_pod("head", cluster["headGroupSpec"], files, "--head", "--port=6379")
    joining = "--address=127.0.0.1:6379", "--node-ip-address=127.0.0.2", "--dashboard-agent-listen-port=0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"  # Otherwise Ray allows no second node.
    start_pod("worker", cluster["workerGroupSpecs"][0], files, *joining)
    entrypoint = re.sub(r"(?<= )/(?=job\b|results\b)", f"{PODS}/head/", rayjob["spec"]["entrypoint"])
    line = (  # In the form that KubeRay's common/job.go gives it.
        f"if ! ray job status --address {DASHBOARD} it >/dev/null 2>&1 ; "
        f"then ray job submit --address {DASHBOARD} --no-wait --submission-id it -- {entrypoint} ; "
        f"fi ; ray job logs --address {DASHBOARD} --follow it"
    )
    with LOG.open("w") as log:
        subprocess.run(["bash", "-ce", "--", line], stdout=log, stderr=log)
    job = JobSubmissionClient(DASHBOARD).get_job_info("it")
    return {"jobStatus": job.status.value, "message": job.message}


def main(verb, *arguments):
    if verb == "create":
        PODS.mkdir()
        items = json.load(sys.stdin)["items"]
        if os.fork() == 0:
            for stream in (1, 2):
                os.dup2(os.open(PODS / "operator.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
            try:
                status = operate(*items)
            except Exception:
                status = {"message": traceback.format_exc() + (PODS / "operator.log").read_text()}
            status |= {"jobDeploymentStatus": "Complete", "rayClusterName": "c"}
            (PODS / "draft").write_text(json.dumps({"status": status}))
            (PODS / "draft").replace(STATUS)
    elif verb == "get":
        print("head" if arguments[0] == "pods" else STATUS.read_text() if STATUS.exists() else "{}", end="")
    elif verb == "logs":
        print(LOG.read_text())
    elif verb == "cp" and (source := PODS / arguments[0].replace(":", "")).exists():  # If not, kubectl succeeds too.
        shutil.copytree(source, arguments[1], dirs_exist_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
