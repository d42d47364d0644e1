# An incast whose senders hear of the queue from the switch itself.
#   testbed run examples/switch_feedback.yaml
format: 1
model: incast
size: 16MiB
clock: virtual
p4: switch_feedback.p4
cc: switch_feedback.py
header: queue_packets:24, was_answered:8
