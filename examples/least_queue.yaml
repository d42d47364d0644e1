# A permutation in which each packet takes the shorter of two queues. Compare it with --p4 spray and --p4 fabric.
#   testbed run examples/least_queue.yaml
format: 1
model: permutation
size: 16MiB
clock: virtual
p4: least_queue.p4
recovery: selective # go-back-N takes a reordered packet for a lost one
