"""What `serve-env` and `serve-agent` do with the options that say who may connect."""

import logging
from pathlib import Path

from bellmesh.commands.unused import not_used
from bellmesh.options.groups import WithListener
from bellmesh.server.rpc.security import Credentials, is_loopback, split_address


def server_credentials(options: WithListener) -> Credentials:
    """Read the server's token and TLS files, and refuse an address that would be exposed without them."""
    files = (Path(file) if file else None for file in (options.tls_cert, options.tls_key, options.token_file))
    credentials, host = Credentials.for_server(*files), split_address(options.listen)[0]
    credentials.check_exposure(host, options.insecure)
    if is_loopback(host) or (credentials.token and credentials.key):
        reason = f"Only this machine can reach {host}" if is_loopback(host) else "The server has TLS and a token"
        for note in not_used(options.stated("insecure"), reason):
            logging.getLogger("bellmesh").warning("%s", note)
    return credentials
