# The fabric of HPCC's simulations (Li et al., SIGCOMM 2019): 320 servers under 20 + 20 + 16 switches.
format: 1
generator: fattree
k: 8
pods: 5
hosts_per_edge: 16
gpus_per_host: 1
rate: 100Gbit/s
uplink_rate: 400Gbit/s
delay: 1us
shared_buffer: 32MB
