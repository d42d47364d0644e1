"""Running tests under gcc's sanitizers."""

import os
import subprocess


def sanitizer_environment(sanitizers="address,undefined"):
    """The environment for a Python process that builds and runs the engine under them."""
    command = ["gcc", f"-print-file-name=lib{sanitizers[0]}san.so"]
    return {
        **os.environ,
        "CC": "gcc",
        "TESTBED_SANITIZE": sanitizers,
        "LD_PRELOAD": subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip(),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "TSAN_OPTIONS": "halt_on_error=1",
    }
