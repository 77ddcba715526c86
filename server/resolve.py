"""From the name of an environment to the environment."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bellmesh.core import options as option_tools
from bellmesh.core.errors import BellmeshError, InputError, summarise, unknown
from bellmesh.core.jit.kernels import forget_stale
from bellmesh.core.options import in_range
from bellmesh.core.user_code.data_files import files_read
from bellmesh.core.user_code.loading import UserCode, is_reference, target_of
from bellmesh.envs import builtin
from bellmesh.envs.environment import Environment
from bellmesh.envs.files import is_model_file, read_model
from bellmesh.envs.models.variants import VARIANT_OPTIONS, vary
from bellmesh.envs.simulator import SimulatorEnvironment, is_simulator

_SCHEMES = ("grpc", "grpcs", "dm-env-rpc", "dm-env-rpcs")


def make(env: Any, /, **options: Any) -> Environment:
    """The environment that `env` names, with its options. A known model is returned as an `MDP`."""
    return resolve(env, options)


def resolve(env: Any, options: Mapping[str, Any] | None = None, timeout: float | None = None) -> Environment:
    """`env` is a name, an environment, a `@simulator`, or a Gymnasium class, factory or instance."""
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


def _local(env: Any, options: dict[str, Any]) -> Environment:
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
    import gymnasium

    error = unknown("environment", env, (*builtin.NAMES, *(f"gym:{name}" for name in gymnasium.registry)))
    raise error if "Did you mean" in str(error) else unknown("environment", env, builtin.NAMES)


def _name_of(code: Any) -> str:
    return str(code) if isinstance(code, UserCode) else getattr(code, "__qualname__", type(code).__qualname__)


def _from_id(name: str, options: dict[str, Any]) -> Environment:
    from bellmesh.envs.adapters.gym_tables import from_id

    return from_id(name.removeprefix("gym:"), options)


def _from_code(name: str, code: Any, options: dict[str, Any]) -> Environment:
    target = target_of(code)
    made = target
    if inspect.isfunction(target) and "decide" in list(inspect.signature(target).parameters)[:1]:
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
    from bellmesh.server.rpc.connection import DEFAULT_TIMEOUT, Endpoint
    from bellmesh.server.rpc.env_client import RemoteEnvironment
    from bellmesh.server.rpc.security import Credentials, split_address

    timeout = DEFAULT_TIMEOUT if timeout is None else timeout
    in_range("The timeout", timeout, 0.001)
    scheme, endpoints = "", []
    for part in url.split(","):
        given, _, address = part.strip().rstrip("/").rpartition("://")
        scheme = given or scheme
        if scheme not in _SCHEMES:
            raise unknown("scheme", scheme, _SCHEMES)
        split_address(address)
        endpoints.append(Endpoint(address, scheme.endswith("s"), Credentials.for_client(), timeout))
    if "dm-env-rpc" in url:
        if len(endpoints) > 1:
            raise InputError("dm-env-rpc takes one address.")
        from bellmesh.server.rpc.dm_env_rpc import connect

        return connect(url, endpoints[0])
    return RemoteEnvironment(url, endpoints)
