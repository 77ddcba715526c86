"""`serve-agent`, with its journal on. The callers share the machine with it."""

import contextlib
import queue
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
from harness import row, served

from bellmesh.proto import agent_pb2 as pb
from bellmesh.proto import agent_pb2_grpc as rpc
from bellmesh.proto.environment_pb2 import DescribeRequest

ECHO = """
import concurrent.futures, grpc
handler = grpc.stream_stream_rpc_method_handler(lambda requests, context: (request for request in requests))
service = grpc.method_handlers_generic_handler("Echo", {"It": handler})
server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), [service])
print(server.add_insecure_port("127.0.0.1:0"), server.start(), flush=True)
server.wait_for_termination()
"""


def channel(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


@contextlib.contextmanager
def agent():
    arguments = "--agent", "q-learning", "--state", "stock=0:59,day=0:6", "--actions", "0:5"
    with (
        tempfile.TemporaryDirectory() as folder,
        served("serve-agent", *arguments, "--out", folder) as (address, process),
    ):
        yield rpc.AgentStub(channel(address)), process


def request(episodes, number):
    steps = [
        {"episode": name, "number": number, "observation": [(number + i) % 60, i % 7]}
        for i, name in enumerate(episodes)
    ]
    return pb.DecideRequest(steps=[step | {"reward": 1.0} for step in steps] if number else steps)


def latencies(method, requests):
    outbox, times = queue.SimpleQueue(), []
    replies = method(iter(outbox.get, None))
    for message in requests:
        began = time.perf_counter()
        outbox.put(message)
        next(replies)
        times.append(time.perf_counter() - began)
    outbox.put(None)
    return times


def time_latency():
    with subprocess.Popen([sys.executable, "-c", ECHO], stdout=subprocess.PIPE, text=True) as echo:
        method = channel(f"127.0.0.1:{echo.stdout.readline().split()[0]}").stream_stream("/Echo/It")
        bare = np.percentile(latencies(method, [bytes(16)] * 10_000), 99)
        echo.kill()
    with agent() as (stub, _):
        ours = np.percentile(latencies(stub.DecideStream, [request(["a"], n) for n in range(10_000)]), 99)
    row("`serve-agent`, one caller, 99th-percentile latency", 1000 * ours, "ms", 1000 * bare, "a bare echo", "0.33x")


def time_batches():
    names = [f"episode {i}" for i in range(1000)]
    with agent() as (stub, _):
        seconds = sum(latencies(stub.DecideStream, [request(names, n) for n in range(500)]))
    row("`serve-agent`, batches of 1,000", 500_000 / seconds, "decisions/s", target="200k")


def time_many_callers():
    with agent() as (stub, process), ThreadPoolExecutor(200) as pool:
        end = time.monotonic() + 60

        def call(name):
            number = 0
            while time.monotonic() < end:
                stub.Decide(request([name], number), timeout=30)
                number += 1
            return number

        callers, memory = [pool.submit(call, str(i)) for i in range(200)], []
        for _ in range(2):
            time.sleep(29)
            memory.append(psutil.Process(process.pid).memory_info().rss)
        sent, about = sum(caller.result() for caller in callers), stub.Describe(DescribeRequest())
        assert (about.decisions, about.completed, about.skipped) == (sent, sent - 200, 0)
    row("`serve-agent`, 200 callers for a minute, no error and no lost step", sent / 60, "decisions/s")
    row("its growth in memory over the second half", (memory[1] - memory[0]) / 1e6, "MB", target="flat")
