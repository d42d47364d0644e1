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

# A VirtualBox shared folder has no symbolic links, which an environment needs. It then lives in the cache,
# and .venv/bin holds scripts that call it.
mkdir -p .venv
environment=$PWD/.venv
if ln -s . ".venv/link.$$" 2>/dev/null; then
    rm ".venv/link.$$"
else
    environment=${XDG_CACHE_HOME:-$HOME/.cache}/testbed/venv-$(pwd | cksum | cut -d ' ' -f 1)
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
if [ $# -gt 0 ] && ! install_packages "$@"; then
    say "could not install: $*. As root, run: apt-get install $*"
fi

if ! ready; then
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        fail "the testbed needs Python 3.10 or later. Name one: make setup PYTHON=python3.12"
    if ! "$environment/bin/python" -m pip --version >/dev/null 2>&1; then
        say "making a Python environment in $environment"
        "$python" -m venv --clear "$environment" || fail "Python cannot make an environment. Install python3-venv."
    fi
    say "installing the testbed and its Python packages${extra:+, with the $extra tools}"
    "$environment/bin/python" -m pip install --quiet --disable-pip-version-check --constraint requirements.lock \
        --editable ".${extra:+[$extra]}" >&2 || fail "pip could not install the packages; its reason is above."
    "$environment/bin/python" -m compileall -q testbed # as pip does for an ordinary install
    echo "$wanted" >"$environment/installed-base"
    echo "$wanted" >"$stamp"
fi

if [ "$environment" != "$PWD/.venv" ]; then
    mkdir -p .venv/bin
    for program in testbed python ruff mypy lint-imports clang-format; do
        path=$(printf %s "$environment/bin/$program" | sed "s/'/'\\\\''/g")
        printf '#!/bin/sh\nexec '\''%s'\'' "$@"\n' "$path" >".venv/bin/$program"
        chmod +x ".venv/bin/$program"
    done
fi
