#!/usr/bin/env bash
# The man page $1 has each option that the command after it lists with --help.
set -euo pipefail

options=$("${@:2}" --help | grep -oP '(?<![\w-])--[a-z][\w-]*' | sort -u)
for option in $options; do
	grep -qF -- "**$option" "$1" || missing+=" $option"
done
[[ ! -v missing ]] || echo "$1 lacks$missing"
[[ ! -v missing ]]
