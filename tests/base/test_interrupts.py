import subprocess
import sys

START = """
import os, signal, subprocess, sys, time
from testbed.base import interrupts
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def output_of(code):
    done = subprocess.run([sys.executable, "-c", START + code], capture_output=True, text=True)
    return done.stdout + done.stderr


def test_ctrl_c_in_a_finaliser_is_raised_again_outside_it():
    code = """
interrupts.repeat_lost()
class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
try:
    Finalised()
    time.sleep(30)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert output_of(code) == "interrupted\n"


def test_a_child_survives_ctrl_c_before_it_has_come_to_ignore_it():
    code = """
child = "from testbed.base import interrupts; input(); interrupts.ignore(); print('alive')"
with interrupts.held_back():
    process = subprocess.Popen([sys.executable, "-c", child], stdin=subprocess.PIPE)
process.send_signal(signal.SIGINT)
process.communicate(b"\\n")
"""
    assert output_of(code) == "alive\n"
