"""The P4Runtime client: routes, entries and polling.

clients = {name: remote.connect(name, address, switch.id), ...}  # or local.LocalClient(name, stub, id)
plane = ControlPlane(topology, programs, clients, Queues(port_of_link, scale), registers)
plane.set_up()
decoder = plane.decoder(baseline=plane.poll(0.0))
snapshot = plane.poll(time_s)  # cheap; as often as wanted
reading = decoder.decode(snapshot)  # in order, now or later
reading = decoder.decode(plane.poll(time_s, final=True))  # once the queues are empty
plane.close()
"""
