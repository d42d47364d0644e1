#!/bin/bash
# Mounts a folder of the VM's over the shared checkout's .venv. The host's own stays below it, untouched.
# usage: sudo vagrant/environment.sh CHECKOUT    Vagrant runs it at each start.
set -euo pipefail

own=/var/lib/testbed/venv
shared=$1/.venv
user=${SUDO_USER:-root}

install -d -o "$user" "$own"
runuser -u "$user" -- mkdir -p "$shared"
# The entry tells scripts/setup.sh that it must not use this folder unmounted.
findmnt --fstab --mountpoint "$shared" >/dev/null || echo "$own $shared none bind,noauto 0 0" >>/etc/fstab
mountpoint -q "$shared" || mount "$shared"
