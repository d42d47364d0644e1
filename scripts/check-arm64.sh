#!/bin/bash
# Runs experiments here, and on an arm64 Python and engine under qemu. Every table must be the same, byte for byte.
# usage: scripts/check-arm64.sh FOLDER    The folder keeps the arm64 system, and the runs.
# It needs Debian's mmdebstrap, qemu-user-static, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
set -euo pipefail
folder=$(realpath -m "${1:?name a folder to work in}")
cd "$(dirname "$0")/.."
sh scripts/setup.sh
root=$folder/root

if [[ ! -e $folder/ready ]]; then
    mkdir -p "$folder"
    [[ -e $root/usr/bin/python3 ]] ||
        mmdebstrap --quiet --variant=extract --arch=arm64 --include=python3,libstdc++6 bookworm "$root"
    .venv/bin/python -m pip install --quiet --target "$folder/packages" --python-version 3.11 --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --ignore-requires-python \
        --constraint requirements.lock .
    touch "$folder/ready"
fi

arm64_python=(env CC=aarch64-linux-gnu-gcc PYTHONPATH="$folder/packages" TESTBED_CACHE="$folder/cache"
    qemu-aarch64-static -L "$root" "$root/usr/bin/python3")

incast='--model incast --size 8MB'
experiments=(
    '--model gpt2 --scale 20'
    "$incast --cc dcqcn"
    "$incast --cc hpcc"
    "$incast --pfc"
    "$incast --cc examples/delay_cc.c"
    "$incast --transport uet --cc nscc+credits"
    '--model allreduce --size 8MB --p4 flowlet --fault loss:leaf1-spine1:1%'
    '--model alltoall --size 4MB --topo fattree --transport uet --threads 2'
)
runs=$(mktemp -d "$folder/runs-XXXX")
status=0
for index in "${!experiments[@]}"; do
    read -ra flags <<<"${experiments[index]}"
    run=(-m testbed run --clock virtual --compiler embedded "${flags[@]}")
    .venv/bin/python "${run[@]}" --out "$runs/$index-here" >/dev/null
    "${arm64_python[@]}" "${run[@]}" --out "$runs/$index-arm64" >/dev/null
    result=same
    for table in "$runs/$index-here"/*.csv; do
        cmp "$table" "$runs/$index-arm64/${table##*/}" || { result=DIFFERENT; status=1; }
    done
    echo "$result: ${flags[*]}"
done
exit $status
