#!/bin/sh
# Usage: build.sh NAME FOLDER. Builds the kernel of NAME.config there, from Debian's source package.
set -eu
config=$(dirname "$(readlink -f "$0")")/$1.config
mkdir -p "$2"
cd "$2"
# Several tests share a tree.
exec 9>lock
flock 9
if [ ! -e unpacked ]; then
    tar -xf /usr/src/linux-source-6.1.tar.xz --strip-components=1
    touch unpacked
fi
make -s KCONFIG_ALLCONFIG="$config" allnoconfig
make -s -j"$(nproc)" all
