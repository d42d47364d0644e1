"""Running tests under the address and undefined-behaviour sanitizers."""

import os
import subprocess


def sanitizer_environment():
    """The environment for a Python process that builds and runs the engine under gcc's sanitizers."""
    found = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True, check=True)
    return {
        **os.environ,
        "CC": "gcc",
        "TESTBED_SANITIZE": "1",
        "LD_PRELOAD": found.stdout.strip(),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
    }
