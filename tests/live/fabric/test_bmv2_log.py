import json
import sys

from testbed.live.fabric import bmv2_log
from testbed.live.fabric.children import Child


def test_messages_are_told_from_the_switchs_own_lines():
    source = {"filename": "src/my.p4", "line": 7}
    call = {"op": "log_msg", "parameters": [{"type": "string", "value": "(n) {}"}], "source_info": source}
    log = (
        "[03:20:14.234] [bmv2] [I] [thread 23] Starting Thrift server on port 9090\n"
        "[03:20:15.411] [bmv2] [I] [thread 69] (n) 12\n"
        "[03:20:15.412] [bmv2] [I] [thread 69] (n) 1"  # cut short
    )
    found = bmv2_log.messages(json.dumps({"actions": [{"primitives": [call]}]}).encode(), log)
    assert [(event.text, event.place) for event in found] == [("(n) 12", "my.p4:7")]


def test_a_log_is_cut_to_its_start(tmp_path):
    child = Child("a talker", [sys.executable, "-c", "print('0123456789')"], tmp_path / "log")
    while not child.has_left:
        pass
    assert (child.take_output(4), child.take_output(4)) == ("0123", "")
    assert (tmp_path / "log").read_text() == "0123"
    child.close()
