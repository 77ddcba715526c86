"""The protocol as a program in another language meets it."""

import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import grpc
import pytest
from google.protobuf import descriptor_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

import bellmesh
from bellmesh.proto import agent_pb2, environment_pb2
from tests.support.helpers import ROOT, assert_same_tables


def fields(file):
    return {
        (message.name, field.name, field.number, field.type) for message in file.message_type for field in message.field
    }


def own_fields(module):
    return fields(descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb))


@pytest.mark.skipif(not shutil.which("protoc"), reason="needs protoc")
def test_the_manuals_one_command_compiles_the_protocol_in_a_plain_checkout(tmp_path):
    (command,) = re.findall(r"^protoc .*", (ROOT / "docs/stubs.md").read_text(), re.MULTILINE)
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    done = subprocess.run([*shlex.split(command), "--descriptor_set_out=set"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    with zipfile.ZipFile(tmp_path / "stubs.zip") as stubs:
        assert {"bellmesh/v1/DecideRequest.java", "bellmesh/v1/Space.java"} <= set(stubs.namelist())
    compiled = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    assert {file.name: fields(file) for file in compiled} == {
        module.DESCRIPTOR.name: own_fields(module) for module in (agent_pb2, environment_pb2)
    }


def test_the_files_compile_where_a_wheel_puts_them(tmp_path):
    shutil.copytree(ROOT / "proto", tmp_path / "site/bellmesh/proto")
    arguments = "--proto_path=site", "--python_out=.", "bellmesh/proto/agent.proto"
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *arguments], cwd=tmp_path, check=True)


def test_reflection_gives_the_agent_service_and_what_it_imports(tmp_path):
    with (
        bellmesh.serve_agent("q-learning", state="n=0:1", actions="a,b", out=tmp_path) as server,
        grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        served = ProtoReflectionDescriptorDatabase(channel)
        agent = served.FindFileContainingSymbol("bellmesh.v1.Agent")
        assert fields(agent) == own_fields(agent_pb2)
        assert fields(served.FindFileByName(*agent.dependency)) == own_fields(environment_pb2)


def test_a_served_pomdp_is_still_hidden_and_teaches_the_same():
    settings = {"steps": 20_000, "lanes": 8, "agent_options": {"history": 2}}
    with bellmesh.serve_env("tiger") as tiger, bellmesh.serve_env("chain") as chain:
        assert [bellmesh.make(f"grpc://{one.address}").description.hidden for one in (tiger, chain)] == [True, False]
        remote = bellmesh.train(f"grpc://{tiger.address}", "sarsa", **settings)
    local = bellmesh.train("tiger", "sarsa", **settings)
    assert_same_tables(local, remote)
    (note,) = [note for note in local.notes if "The state is hidden" in note]
    assert note in remote.notes
