# A count-min sketch, scored against what really entered each switch.
#   testbed run examples/count_min.yaml
format: 1
p4: count_min.p4
estimator: count_min.py

model: flows
sizes: websearch
clock: virtual
