"""Generate the Python stubs from proto/*.proto, or with --check fail if the committed ones differ."""

import subprocess
import sys
import tempfile
from pathlib import Path

PROTO = Path(__file__).parent.parent / "proto"


def main() -> int:
    with tempfile.TemporaryDirectory() as out:
        outputs = [f"--{kind}_out={out}" for kind in ("python", "pyi", "grpc_python")]
        sources = [f"bellmesh/proto/{path.name}" for path in sorted(PROTO.glob("*.proto"))]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-Ibellmesh/proto={PROTO}"]
        subprocess.run([*protoc, *outputs, *sources], check=True, cwd=out)
        fresh = {path.name: path.read_bytes() for path in Path(out, "bellmesh", "proto").iterdir()}
    if "--check" not in sys.argv:
        for name, content in fresh.items():
            (PROTO / name).write_bytes(content)
    if fresh != {path.name: path.read_bytes() for path in PROTO.glob("*_pb2*")}:
        print("The stubs in proto/ do not match the .proto files. Run `make stubs`.")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
