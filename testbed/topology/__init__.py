"""A file becomes a frozen graph, with addresses and equal-cost next hops."""

from __future__ import annotations

from testbed.base import locations, reading
from testbed.base.errors import InputError
from testbed.topology import folders, native, ns3, p4app, tutorials
from testbed.topology.defaults import nonblocking, with_storage
from testbed.topology.graph import Topology

__all__ = ["Topology", "load", "nonblocking", "with_storage"]


def load(name: str) -> Topology:
    """A bundled topology, or a file of any kind that we read, told by its content."""
    path = locations.find("topology", name, "topologies", ".yaml")
    if path.is_dir():
        path = folders.topology_in(path)
    text = reading.read_text(path)
    if ns3.recognises(text):
        return ns3.read(text, path)
    if not reading.looks_like_json(text) or path.suffix.lower() in (".yaml", ".yml"):
        return native.read(reading.read_yaml(path), path)
    data = reading.read_json(path)
    root = reading.wrap(data, str(path))
    keys = root.fields(("topology", "format", "generator", "multigraph"), ignore_others=True)
    if "multigraph" in keys:
        raise InputError("is the record that p4-utils writes when it runs. Give its p4app.json.", path)
    if "topology" in keys and keys["topology"].is_mapping:
        return p4app.read(root, path)
    return native.read(root, path) if "format" in keys or "generator" in keys else tutorials.read(data, path)
