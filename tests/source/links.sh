#!/usr/bin/env bash
# Each link in the manual leads to a file, and to a heading if it names one. The README lists every page.
set -euo pipefail
cd "$(dirname "$0")/../.."

prose_of() {
	# shellcheck disable=SC2016
	sed '/^```/,/^```/d' "$1"
}

anchors_of() {
	prose_of "$1" | sed -nE '/^#+ /{s/^#+ //; s/[^[:alnum:]_ -]//g; s/ /-/g; s/.*/\L&/p}'
}

checked=0 faults=0
fault() {
	echo "$*"
	faults=$((faults + 1))
}

for page in README.md docs/*.md; do
	while IFS='#' read -r path anchor; do
		target=$(dirname "$page")/${path:-$(basename "$page")}
		checked=$((checked + 1))
		if [[ ! -e $target ]]; then
			fault "$page: there is no $path"
		elif [[ $anchor ]] && ! grep -qxF -- "$anchor" <(anchors_of "$target"); then
			fault "$page: $target has no heading #$anchor"
		fi
	done < <(prose_of "$page" | grep -oP '\]\(\K(?!https?:)[^)]+')
	[[ $page == README.md ]] || grep -qF "]($page" README.md || fault "README.md does not list $page"
done
((checked > 0 && faults == 0))
