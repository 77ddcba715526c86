"""Running a command while killing its workers, its environment servers and the command itself."""

import contextlib
import subprocess
import time

import psutil


def actors(driver):
    """The Ray actors among a process's own descendants."""
    found = []
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(driver.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error, IndexError):
                if process.cmdline()[0].startswith("ray::_Host"):
                    found.append(process)
    return sorted(found, key=lambda process: process.pid)


def wait_until(condition, seconds=120):
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, "The wait timed out."
        time.sleep(0.05)
    return found


def stamp(folder):
    """Changes with each checkpoint."""
    with contextlib.suppress(FileNotFoundError):
        return (folder / "checkpoint.npz").stat().st_mtime_ns


def kill_driver(driver):
    """As `kill -9`. Returns the processes that it had started."""
    started = psutil.Process(driver.pid).children(recursive=True)
    driver.kill()
    driver.wait()
    return started


def survivors(processes):
    alive = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            alive += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return alive


def torment(command, folder, rng, kills, driver_every, log):
    """Make `kills` kills at random moments, with a checkpoint between any two of the driver. Then interrupt it."""
    done = 0
    while done < kills:
        before = stamp(folder)
        with subprocess.Popen(command, stdout=log, stderr=log) as driver:
            try:
                for _ in range(min(driver_every - 1, kills - done - 1)):
                    wait_until(lambda: stamp(folder) != before)  # noqa: B023
                    before = stamp(folder)
                    time.sleep(rng.uniform(0, 0.5))
                    rng.choice(wait_until(lambda: actors(driver))).kill()
                    done += 1
                before = stamp(folder)
                wait_until(lambda: stamp(folder) != before)  # noqa: B023
                time.sleep(rng.uniform(0, 0.5))
                assert driver.poll() is None
            finally:
                started = kill_driver(driver)
        done += 1
        wait_until(lambda: not survivors(started))  # noqa: B023
