"""Checks that a cluster which a test has started is closed to others."""

import json
from http.client import HTTPConnection

import pytest
from distributed import Security
from distributed.core import rpc

from wsimil.cluster.keys import keys_in_memory


def assert_only_our_keys_are_accepted(client):
    """The stranger trusts our certificate, so it is the scheduler or worker that refuses."""

    async def ask(address, security):
        arguments = security.get_connection_args("client")
        async with rpc(address, connection_args=arguments, timeout=0.2) as server:
            return await server.identity()

    async def ask_with_our_keys(address):
        arguments = client.security.get_connection_args("client")
        async with rpc(address, connection_args=arguments) as server:
            return await server.identity()

    other = keys_in_memory()
    stranger = Security(
        tls_ca_file=client.security.tls_ca_file,
        tls_client_cert=other.tls_client_cert,
        tls_client_key=other.tls_client_key,
    )
    address, worker = next(iter(client.scheduler_info()["workers"].items()))
    for server in (client.scheduler.address, address, worker["nanny"]):
        assert server.startswith("tls://127.0.0.1:")
        assert client.sync(ask_with_our_keys, server)["type"] in ("Scheduler", "Worker", "Nanny")
        for at, security in ((server, stranger), (server.replace("tls", "tcp"), Security())):
            with pytest.raises(OSError):
                client.sync(ask, at, security)


def assert_http_ports_serve_nothing(client):
    servers = client.run(
        lambda dask_worker: (dask_worker.http_server.address, dask_worker.http_server.port)
    )
    scheduler = client.cluster.scheduler.http_server
    for host, port in [(scheduler.address, scheduler.port), *servers.values()]:
        assert host == "127.0.0.1"
        connection = HTTPConnection(host, port, timeout=30)
        connection.request("GET", "/sitemap.json")
        assert json.load(connection.getresponse()) == {"paths": ["/sitemap.json"]}
        connection.close()
