"""Meter arrays, and the configuration that they share with direct meters (specification, section 9.4)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from p4.config.v1 import p4info_pb2 as p4info
from p4.v1 import p4runtime_pb2 as pb

from testbed.engine.switch import P4Switch, Rate
from testbed.p4runtime.server.counters import cell_index
from testbed.p4runtime.server.status import Code, StatusError, by_id, by_id_or_all, invalid

_NO_RATE_LIMIT = 2**64 - 1  # what -1 becomes on BMv2
_NO_BURST_LIMIT = 2**32 - 1


def to_rates(config: pb.MeterConfig) -> tuple[Rate, ...]:
    """The committed and the peak rate, or none for a meter that is always green."""
    numbers = (config.cir, config.cburst, config.pir, config.pburst)
    if min(numbers) < -1:
        raise invalid("a meter's rates and bursts cannot be negative")
    if max(config.cburst, config.pburst) > _NO_BURST_LIMIT:
        raise StatusError(Code.UNIMPLEMENTED, f"a meter's burst can be at most {_NO_BURST_LIMIT}")
    if max(numbers) == -1:
        return ()
    committed = Rate(config.cir & _NO_RATE_LIMIT, config.cburst & _NO_BURST_LIMIT)
    peak = Rate(config.pir & _NO_RATE_LIMIT, config.pburst & _NO_BURST_LIMIT)
    if committed.per_second > peak.per_second:
        raise invalid("a meter's committed rate cannot be above its peak rate")
    return committed, peak


def written_rates(update_type: int, entry: pb.MeterEntry | pb.DirectMeterEntry) -> tuple[Rate, ...]:
    """A cell after an update."""
    if update_type != pb.Update.MODIFY:
        raise invalid("a meter's cells always exist; use MODIFY, with no config to reset one")
    return to_rates(entry.config) if entry.HasField("config") else ()


def to_config(rates: Sequence[Rate]) -> pb.MeterConfig | None:
    """A cell's configuration, or None if it has the default one."""
    if not rates:
        return None
    cir, pir = (-1 if rate.per_second >= 2**63 else round(rate.per_second) for rate in (rates[0], rates[-1]))
    cburst, pburst = (-1 if rate.burst == _NO_BURST_LIMIT else rate.burst for rate in (rates[0], rates[-1]))
    return pb.MeterConfig(cir=cir, cburst=cburst, pir=pir, pburst=pburst)


class Meters:
    """The meter arrays of a loaded program."""

    def __init__(self, info: p4info.P4Info, switch: P4Switch) -> None:
        self._meters = {meter.preamble.id: meter for meter in info.meters}
        self._switch = switch

    def write(self, update_type: int, entry: pb.MeterEntry) -> None:
        """Configure or reset one cell."""
        meter = by_id(self._meters, entry.meter_id, "meter")
        index = cell_index(entry, meter.size)
        self._switch.meter(meter.preamble.name).set_rates(index, written_rates(update_type, entry))

    def read(self, wanted: pb.MeterEntry) -> Iterator[pb.Entity]:
        """One cell, one array or all."""
        for meter in by_id_or_all(self._meters, wanted.meter_id, "meter"):
            cells = self._switch.meter(meter.preamble.name)
            for index in [cell_index(wanted, meter.size)] if wanted.HasField("index") else range(meter.size):
                config = to_config(cells.rates(index))
                entry = pb.MeterEntry(meter_id=meter.preamble.id, index=pb.Index(index=index), config=config)
                yield pb.Entity(meter_entry=entry)
