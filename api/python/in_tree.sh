#!/usr/bin/env bash
# usage: in_tree.sh FOLDER VERSION PYPROJECT FILE...
# Lays the package out in the build folder as pip would install it, entry points and all.
set -euo pipefail
package=$1 metadata=$1-$2.dist-info

rm -rf "$package" "$package"-*.dist-info
mkdir "$package" "$metadata"
ln -sr "${@:4}" "$package"
printf 'Metadata-Version: 2.1\nName: weft\nVersion: %s\n' "$2" >"$metadata/METADATA"
sed -n '/^\[project\.entry-points\./,/^$/{s/project\.entry-points\.//; s/"//g; p}' "$3" \
	>"$metadata/entry_points.txt"
