"""The multiple-instance networks and their poolings. This package needs only torch."""

from collections.abc import Callable

from wsimil.models.attnet import AttNet, GatedAttNet
from wsimil.models.ensemble import Ensemble, Explanation, Member, explain
from wsimil.models.gattnet import GAttNet
from wsimil.models.instance import InstanceNet
from wsimil.models.minet import DeepSupervisionMINet, MINet, ResidualMINet
from wsimil.models.network import Network
from wsimil.models.pooling import (
    AttentionPooling,
    Inst2BagPooling,
    LogSumExpPooling,
    MaxPooling,
    MeanPooling,
)

NETWORKS: dict[str, Callable[..., Network]] = {
    "instance": InstanceNet,
    "minet": MINet,
    "minet-ds": DeepSupervisionMINet,
    "minet-rc": ResidualMINet,
    "attnet": AttNet,
    "gated-attnet": GatedAttNet,
    "gattnet": GAttNet,
}
"""Every network by its name on the command line. Each takes `(features, classes, **options)`."""

__all__ = [
    "NETWORKS",
    "AttNet",
    "AttentionPooling",
    "DeepSupervisionMINet",
    "Ensemble",
    "Explanation",
    "GAttNet",
    "GatedAttNet",
    "Inst2BagPooling",
    "InstanceNet",
    "LogSumExpPooling",
    "MINet",
    "MaxPooling",
    "MeanPooling",
    "Member",
    "Network",
    "ResidualMINet",
    "explain",
]
