import pytest
from distributed import Client

from tests.cluster.guards import assert_http_ports_serve_nothing, assert_only_our_keys_are_accepted
from wsimil import InputError
from wsimil.cluster.connect import connect
from wsimil.settings import Compute


def test_a_local_cluster_refuses_a_client_without_its_keys(client):
    assert_only_our_keys_are_accepted(client)
    with pytest.raises(OSError):
        Client(client.scheduler.address.replace("tls", "tcp"), set_as_default=False, timeout=0.5)


def test_a_local_cluster_serves_nothing_over_http(client):
    assert_http_ports_serve_nothing(client)


def test_joining_without_keys_says_where_to_give_them(client):
    compute = Compute(scheduler=client.scheduler.address)
    with pytest.raises(InputError, match=r"distributed\.comm\.tls"), connect(compute, "light", 1):
        pass
