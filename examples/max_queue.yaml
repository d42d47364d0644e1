# A P4 program and a congestion control that talk through an in-band header.
#   testbed run examples/max_queue.yaml
format: 1
p4: max_queue.p4
cc: max_queue.py
header: queue_packets:24, hops:8

model: incast
size: 16MiB
clock: virtual
