"""Keeps what a virtual run's switches know that helps to debug their program."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from testbed.base.errors import Error
from testbed.driver.debugging import keep_messages, keep_routes
from testbed.driver.setup import Setup
from testbed.virtual.fabric import Fabric


@contextmanager
def kept_for_debugging(setup: Setup, fabric: Fabric) -> Iterator[None]:
    """The routes before the job. After it, even if it fails, the messages and the first drop."""
    keep_routes(setup.folder, fabric.plane)
    try:
        yield
    except BaseException as failure:
        with suppress(Error):
            keep_messages(setup.folder, fabric.take_messages())
            if isinstance(failure, Error):
                _explain_losses(setup, fabric)
        raise
    keep_messages(setup.folder, fabric.take_messages())
    _explain_losses(setup, fabric)


def _explain_losses(setup: Setup, fabric: Fabric) -> None:
    lost, refused = fabric.network.totals().program_drops, fabric.transport.counts().refused
    if not (total := sum(lost.values()) + refused):
        return
    counts = fabric.transport.flow_counts()
    flows = [setup.job.flow(n) for n, each in counts.items() if each.retransmits or each.timeouts]
    if flows := [flow for flow in flows if not flow.is_member]:
        from testbed.tracing import first_drop  # scapy takes 0.6 s

        nodes = {*filter(lost.get, lost), *(setup.topology.host if refused else ())}
        first_drop.explain(
            setup, fabric.plane, first_drop.Evidence(flows, nodes, fabric.take_first_drops(), total)
        )
