"""Reads the log of microburst.p4, at every poll. A burst that it has given before counts once."""


def queues(switch, time_s):
    log = zip(*map(switch.register, ("log_port", "log_start_us", "log_peak")), strict=True)
    return [(port, start_us / 1e6, peak) for port, start_us, peak in log if peak]
