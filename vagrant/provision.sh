#!/bin/bash
# Prepares Ubuntu or Debian for the testbed: system packages, on Ubuntu p4lang's BMv2 and p4c, and the checkout's
# Python environment. It is safe to run again.
# usage: sudo vagrant/provision.sh [CHECKOUT]    P4LANG_REPOSITORIES lists other package repositories to try.
set -euo pipefail

checkout=$(realpath "${1:-$(dirname "$0")/..}")
export DEBIAN_FRONTEND=noninteractive
# shellcheck source=/dev/null
read -r system release < <(. /etc/os-release && echo "$ID ${VERSION_ID:-}")
service=https://download.opensuse.org/repositories/home:
# p4lang publishes in two projects. We add each one that answers, and apt takes the newer packages.
published=
[[ $system != ubuntu ]] || published="$service/p4lang/xUbuntu_$release $service/p4lang:/latest/xUbuntu_$release"
read -ra repositories <<<"${P4LANG_REPOSITORIES:-$published}"

say() { echo "provision: $*"; }
install() { apt-get -qq -o DPkg::Lock::Timeout=300 install -y --no-install-recommends "$@"; }
has_p4() { command -v simple_switch_grpc >/dev/null && command -v p4c-bm2-ss >/dev/null; }

add_repository() {
    local url=$1 key=/etc/apt/keyrings/$2.asc list=/etc/apt/sources.list.d/$2.list
    mkdir -p /etc/apt/keyrings
    if curl --fail --silent --show-error --location --max-time 30 --output "$key" "$url/Release.key"; then
        echo "deb [signed-by=$key] $url/ /" >"$list"
        apt-get -qq update -o APT::Update::Error-Mode=any -o Dir::Etc::SourceList="$list" \
            -o Dir::Etc::SourceParts=- -o APT::Get::List-Cleanup=0 && return
    fi
    say "$url cannot be used"
    rm -f "$key" "$list" # a dead source would fail every later apt-get update
    return 1
}

install_p4() {
    local found=false index
    for index in "${!repositories[@]}"; do
        if add_repository "${repositories[index]}" "p4lang-$index"; then found=true; fi
    done
    $found && install p4lang-bmv2 p4lang-p4c
}

if [[ $EUID != 0 ]]; then
    echo "error: run this as root: sudo $0" >&2
    exit 2
fi

say "installing system packages"
apt-get -qq update
install ca-certificates curl gcc git iperf iproute2 iputils-ping libc6-dev make python3 python3-venv tcpdump

if ! has_p4 && ((${#repositories[@]})); then
    say "installing BMv2 and p4c from p4lang's packages"
    install_p4 || true
fi

say "setting up $checkout"
runuser -u "${SUDO_USER:-root}" -- make --no-print-directory -C "$checkout" setup

if has_p4; then
    say "ready. In $checkout, try: make run TOPO=leafspine MODEL=llama70b"
elif ((${#repositories[@]})); then
    say "WARNING: BMv2 and p4c are NOT installed: p4lang's packages for $system $release on $(uname -m) could not be had."
    say "Runs will use the embedded switch and compiler. Run this again to retry."
else
    say "ready, with the embedded switch and compiler. BMv2 and p4c are installed only on Ubuntu."
fi
