"""Installed as `p4.tmp.p4config_pb2`, which the tutorials' controllers import and PyPI's p4runtime lacks."""

from testbed.base.protobuf import message_class

# The fields of PI's p4/tmp/p4config.proto that BMv2's controllers set.
P4DeviceConfig = message_class("P4DeviceConfig", reassign=(1, "bool"), device_data=(3, "bytes"))
