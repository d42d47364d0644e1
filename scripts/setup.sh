#!/bin/sh
# Installs what is missing, and leaves the command at .venv/bin/testbed. With nothing to do it is silent.
# usage: setup.sh [test | lint]    PYTHON names the interpreter.
set -eu
cd "$(dirname "$0")/.."
extra=${1:-}
python=${PYTHON:-python3}
PATH=$PATH:/usr/sbin:/sbin

say() { echo "setup: $*" >&2; }
fail() { echo "error: $*" >&2; exit 2; }
has() { command -v "$1" >/dev/null; }

install_packages() {
    has apt-get || return 1
    as_root='env'
    if [ "$(id -u)" != 0 ]; then
        has sudo || return 1
        as_root=sudo
    fi
    say "installing system packages: $*"
    $as_root apt-get -qq update >&2 || say "the package lists could not be refreshed; trying the old ones"
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 \
        install -y --no-install-recommends "$@" >/dev/null
}

[ "$(uname -s)" = Linux ] || fail "the testbed needs Linux. Use its container, its VM or WSL2: see docs/install.md."

environment=${TESTBED_VENV:-$PWD/.venv}
# An environment from elsewhere, such as the container's, has a testbed of its own to run.
if [ -z "$extra" ] && [ "$environment" != "$PWD/.venv" ] && [ -x "$environment/bin/testbed" ]; then exit 0; fi
# In the VM, a folder of its own is mounted here. Without it we would replace the host's environment.
if findmnt --fstab --mountpoint "$environment" >/dev/null 2>&1 && ! mountpoint -q "$environment"; then
    fail "this machine's own environment is not mounted. Run: mkdir -p $environment && sudo mount $environment"
fi
wanted="$(cat pyproject.toml requirements.lock | cksum) $PWD"
stamp=$environment/installed-${extra:-base}
ready() { [ -x "$environment/bin/python" ] && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ]; }

if has flock && ! ready; then # several runs may start at once
    exec 9<pyproject.toml
    flock 9 2>/dev/null || true
fi

set --
has "$python" || set -- "$@" python3
ready || "$python" -c 'import ensurepip' 2>/dev/null || set -- "$@" python3-venv ca-certificates
has gcc || has cc || has clang || set -- "$@" gcc
[ -e /usr/include/stdio.h ] || set -- "$@" libc6-dev
has tc || set -- "$@" iproute2
has ping || set -- "$@" iputils-ping
if [ $# -gt 0 ] && ! install_packages "$@"; then
    say "could not install: $*. As root, run: apt-get install $*"
fi

if ! ready; then
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        fail "the testbed needs Python 3.10 or later. Name one: make setup PYTHON=python3.12"
    if ! "$environment/bin/python" -m pip --version >/dev/null 2>&1; then
        say "making a Python environment in $environment"
        "$python" -m venv --clear "$environment" ||
            fail "Python cannot make an environment. It needs python3-venv, and a folder with symbolic links."
    fi
    say "installing the testbed and its Python packages${extra:+, with the $extra tools}"
    "$environment/bin/python" -m pip install --quiet --disable-pip-version-check --constraint requirements.lock \
        --editable ".${extra:+[$extra]}" >&2 || fail "pip could not install the packages; its reason is above."
    "$environment/bin/python" -m compileall -q testbed # as pip does for an ordinary install
    echo "$wanted" >"$environment/installed-base"
    echo "$wanted" >"$stamp"
fi
