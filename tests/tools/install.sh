#!/usr/bin/env bash
# Installs the build in $1 into a scratch folder, and builds and runs programs against that.
set -euo pipefail
export WEFT_TCP_INTERFACES=lo
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

meson install -C "$1" --quiet --destdir "$root"
PKG_CONFIG_PATH=$(dirname "$(find "$root" -name weft.pc)")
export PKG_CONFIG_PATH
read -ra flags <<<"$(PKG_CONFIG_SYSROOT_DIR=$root pkg-config --cflags --libs weft-ev)"

"$(find "$root" -type f -name weft)" info | grep -q 'shm  *available'
gcc -std=c11 -pedantic -Wall -Wextra -Werror -fsyntax-only -x c - "${flags[@]}" <<<'#include <weft_ev.h>'
g++ -std=c++11 -pedantic -Wall -Wextra -Werror -fsyntax-only -x c++ - "${flags[@]}" <<<'#include <weft_ev.h>'
gcc examples/hello.c -o "$root/hello" "${flags[@]}"
LD_LIBRARY_PATH=$PKG_CONFIG_PATH/.. "$root/hello" | grep -q hello
if [[ -x $1/efa/sim/weft-efasim ]]; then
	[[ $("$(find "$root" -type f -name weft-efasim)" -- ibv_devices) == *efa_0* ]]
fi
echo 'the installed library works'
