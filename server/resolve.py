"""Turning whatever a user gives as an environment, such as a name, a file or a class, into an `Environment`."""

import difflib
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol

from bellmesh.core import options as option_tools
from bellmesh.core.errors import BellmeshError, InputError, summarise, unknown
from bellmesh.core.jit.kernels import forget_stale
from bellmesh.core.options import in_range, parameters_of
from bellmesh.core.user_code.data_files import files_read
from bellmesh.core.user_code.loading import UserCode, is_reference, target_of
from bellmesh.envs import builtin
from bellmesh.envs.environment import Environment
from bellmesh.envs.files.formats import is_model_file
from bellmesh.envs.models.reading import read_model
from bellmesh.envs.models.variants import VARIANT_OPTIONS, vary
from bellmesh.envs.simulator import Layout, SimulatorEnvironment, is_simulator

_DM_SCHEMES = ("dm-env-rpc", "dm-env-rpcs")
_SCHEMES = ("grpc", "grpcs", *_DM_SCHEMES)


class GymLike(Protocol):
    """An instance of a Gymnasium environment, or of any class with the same attributes and methods."""

    @property
    def observation_space(self) -> object: ...


class SimulatorLike(Protocol):
    """An instance of a `@simulator` class."""

    def describe(self) -> Layout: ...


type EnvironmentLike = str | os.PathLike[str] | Environment | GymLike | SimulatorLike | Callable[..., object] | UserCode
"""Whatever can stand for an environment. `make` lists the forms."""


def make(env: EnvironmentLike, /, **options: object) -> Environment:
    """Return the environment that `env` stands for, made with `options`. A known model is returned as an `MDP`.

    `env` is one of these:

    - the name of a built-in environment, such as "grid4x3";
    - "gym:ID", for an environment in Gymnasium's registry;
    - the path of a model file, which ends in .csv, .tsv, .npz, .mdp or .pomdp;
    - "FILE.py:Name", for a class, function or instance in that file, which is run afresh;
    - a server's address, such as "grpc://HOST:PORT", with the scheme grpc, grpcs, dm-env-rpc or dm-env-rpcs;
    - a `@simulator` or a Gymnasium environment, as a class, an instance or a function that makes one;
    - a function whose first parameter is `decide`, which runs its own loop and calls that for each action;
    - an `Environment`, such as an `MDP`.

    `options` go to the class, function or file reader, except for those that make a variant of a model. A server
    takes none. Raises `InputError` for an unknown name or option, and `EnvironmentFault` if a server cannot be used.
    """
    return resolve(env, options)


def resolve(
    env: EnvironmentLike, options: Mapping[str, object] | None = None, timeout: float | None = None
) -> Environment:
    """Return the environment that `env` stands for. This is `make` for commands, whose options come as a mapping.

    `timeout` is the longest wait for each reply from a server, in seconds, and by default 60.
    """
    forget_stale()
    options = dict(options or {})
    env = os.fspath(env) if isinstance(env, os.PathLike) else env
    if isinstance(env, str) and "://" in env:
        if options:
            raise InputError("A server takes no environment options. Give them to `serve-env`.")
        return _remote(env, timeout)
    if not options:
        return _local(env, options)
    code = UserCode.read(env) if isinstance(env, str) and is_reference(env) else env
    own = option_tools.parameters(target_of(code)) if callable(target_of(code)) else {}
    return vary(lambda chosen: _local(code, chosen), options, own, resolve)


def _local(env: object, options: dict[str, object]) -> Environment:
    """An environment that runs in this process, made with its own options."""
    if isinstance(env, Environment):
        for key in options:
            raise unknown("option of a model:", key, VARIANT_OPTIONS)
        return env
    if isinstance(env, str) and is_model_file(env):
        reading = option_tools.checked(read_model, options, "a model", skip=1, also=VARIANT_OPTIONS)
        return read_model(Path(env).expanduser(), **reading)
    if isinstance(env, str) and is_reference(env):
        env = UserCode.read(env)
    if not isinstance(env, str) or env.startswith("gym:"):
        with files_read() as read:
            made = _from_id(env, options) if isinstance(env, str) else _from_code(_name_of(env), env, options)
        if not made.description.compiled:  # What the others have read is in their arrays.
            vars(made)["data_files"] = [*made.data_files, *read]
        return made
    if env in builtin.NAMES:
        build = builtin.builder(env)
        return option_tools.call(build, option_tools.checked(build, options, env, also=VARIANT_OPTIONS))
    if Path(env).suffix:
        raise InputError(f"{env} is not a model file: those end in .csv, .tsv, .npz, .mdp or .pomdp.")
    raise _unknown_environment(env)


def _unknown_environment(name: str) -> InputError:
    """The error for an unknown name. It may suggest one of Gymnasium's, which are too many to list otherwise."""
    import gymnasium

    registered = [f"gym:{one}" for one in gymnasium.registry]
    near = [one for one in registered if difflib.get_close_matches(name.lower(), [one.lower()])]
    return unknown("environment", name, (*builtin.NAMES, *near))


def _name_of(code: object) -> str:
    return str(code) if isinstance(code, UserCode) else getattr(code, "__qualname__", type(code).__qualname__)


def _from_id(name: str, options: dict[str, object]) -> Environment:
    from bellmesh.envs.adapters.gym_tables import from_id

    return from_id(name.removeprefix("gym:"), options)


def _from_code(name: str, code: object, options: dict[str, object]) -> Environment:
    """The environment that a user's class, function or instance gives. Messages call it `name`."""
    target = target_of(code)
    made = target
    if inspect.isfunction(target) and "decide" in list(parameters_of(target))[:1]:
        from bellmesh.envs.adapters.callback import from_loop

        return from_loop(name, code, options)
    if callable(target):
        options = option_tools.checked(target, options, name)
        try:
            made = option_tools.call(target, options)
        except BellmeshError:
            raise
        except Exception as error:
            raise InputError(f"Making {name} raised {summarise(error)}") from error
    elif options:
        raise InputError(f"{name} is already made, so it takes no options.")
    if isinstance(made, Environment):
        return made
    if is_simulator(type(made)):
        return SimulatorEnvironment(name, code, options)
    if not hasattr(made, "observation_space"):
        raise InputError(f"{name} is not a Gymnasium environment, a @bellmesh.simulator or a model.")
    from bellmesh.envs.adapters.gym_tables import from_instance

    return from_instance(name, made, code, options)


def _remote(url: str, timeout: float | None) -> Environment:
    """The environment on the servers in `url`. Commas separate addresses, and a scheme holds until the next."""
    from bellmesh.server.rpc.connection import DEFAULT_TIMEOUT, Endpoint
    from bellmesh.server.rpc.env_client import RemoteEnvironment
    from bellmesh.server.rpc.security import Credentials, split_address

    timeout = DEFAULT_TIMEOUT if timeout is None else timeout
    in_range("The timeout", timeout, 0.001)
    scheme, is_dm, endpoints = "", False, []
    for part in url.split(","):
        given, _, address = part.strip().rstrip("/").rpartition("://")
        scheme = given or scheme
        if scheme not in _SCHEMES:
            raise unknown("scheme", scheme, _SCHEMES)
        split_address(address)
        is_dm |= scheme in _DM_SCHEMES
        endpoints.append(Endpoint(address, scheme.endswith("s"), Credentials.for_client(), timeout))
    if is_dm:
        if len(endpoints) > 1:
            raise InputError("dm-env-rpc takes one address.")
        from bellmesh.server.rpc.dm_env_rpc.client import DmEnvironment

        return DmEnvironment(url, endpoints[0])
    return RemoteEnvironment(url, endpoints)
