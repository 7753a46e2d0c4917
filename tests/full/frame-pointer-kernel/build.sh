#!/bin/sh
# Builds a small frame-pointer kernel from Debian's source package in the folder given.
set -eu
here=$(dirname "$(readlink -f "$0")")
mkdir -p "$1"
cd "$1"
if [ ! -e unpacked ]; then
    tar -xf /usr/src/linux-source-6.1.tar.xz --strip-components=1
    touch unpacked
fi
make -s KCONFIG_ALLCONFIG="$here/config" allnoconfig
make -s -j"$(nproc)" bzImage modules
