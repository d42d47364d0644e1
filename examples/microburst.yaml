# A microburst detector, scored against the queues as they really were.
#   testbed run examples/microburst.yaml
format: 1
p4: microburst.p4
estimator: microburst.py

model: flows
sizes: hadoop
load: 50%
clock: virtual
