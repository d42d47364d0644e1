"""The P4Runtime client: routes, entries and polling. Start with `plane.ControlPlane`."""
