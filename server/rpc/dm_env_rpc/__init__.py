"""DeepMind's dm_env_rpc protocol, in both directions. It needs the extra `bellmesh[dm-env-rpc]`."""

from bellmesh.core.errors import InputError

try:
    import dm_env_rpc.v1.tensor_utils  # noqa: F401
except ImportError:
    raise InputError("This protocol needs another package: pip install dm-env-rpc") from None

from bellmesh.server.rpc.dm_env_rpc.client import DmEnvironment
from bellmesh.server.rpc.dm_env_rpc.service import serve

__all__ = ["DmEnvironment", "serve"]
