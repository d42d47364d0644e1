"""Hosts: their flows, their interfaces and the transports that they speak."""
