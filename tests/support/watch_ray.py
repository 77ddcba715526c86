"""Run a command that starts Ray, and print what it listened on, asked the web for and left behind.

Usage: watch_ray.py interrupt|wait COMMAND ...
Every HTTP request goes to a recorder on loopback, so a broken guard reaches nothing.
"""

import contextlib
import json
import os
import signal
import socketserver
import subprocess
import sys
import threading
import time

import psutil

requests, listening, contacted, processes = [], set(), set(), set()


class Recorder(socketserver.StreamRequestHandler):
    def handle(self):
        requests.append(self.rfile.readline().decode().strip())


def look(child):
    with contextlib.suppress(psutil.Error):
        processes.update(psutil.Process(child.pid).children(recursive=True))
    ids = {child.pid} | {process.pid for process in processes}
    for connection in psutil.net_connections():
        if connection.pid in ids and connection.status == psutil.CONN_LISTEN:
            listening.add(connection.laddr.ip)
        elif connection.pid in ids and connection.raddr:
            contacted.add(connection.raddr.ip)


def is_alive(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def main(how, *command):
    recorder = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder)
    threading.Thread(target=recorder.serve_forever, daemon=True).start()
    proxy = f"http://127.0.0.1:{recorder.server_address[1]}"
    env = os.environ | dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), proxy)
    child = subprocess.Popen(command, env=env, stdout=sys.stderr, start_new_session=True)
    give_up = time.monotonic() + 150
    while child.poll() is None and time.monotonic() < give_up:
        look(child)
        if how == "interrupt" and os.path.exists("out/checkpoint.npz"):
            os.killpg(child.pid, signal.SIGINT)  # As a terminal does.
            how = "wait"
        time.sleep(0.2)
    child.kill()
    left = [process for process in processes if is_alive(process)]
    seen = {"listening": sorted(listening), "contacted": sorted(contacted), "processes": len(processes)}
    print(json.dumps({"status": child.wait(), "requests": requests, "left": list(map(str, left)), **seen}))
    for process in left:
        process.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
