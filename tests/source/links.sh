#!/usr/bin/env bash
# Each link in the manual leads to a file, and to a heading if it names one: in the source tree, and
# also as the build folder $1 would install it. The README lists every page.
set -euo pipefail
plan=$(realpath "$1")/meson-info/intro-installed.json
cd "$(dirname "$0")/../.."
installed=$(mktemp -d)
trap 'rm -rf "$installed"' EXIT

prose_of() {
	# shellcheck disable=SC2016
	sed '/^```/,/^```/d' "$1"
}

anchors_of() {
	prose_of "$1" | sed -nE '/^#+ /{s/^#+ //; s/[^[:alnum:]_ -]//g; s/ /-/g; s/.*/\L&/p}'
}

links_of() {
	prose_of "$1" | grep -oP '\]\(\K(?!https?:)[^)]+'
}

checked=0 faults=0
fault() {
	echo "$*"
	faults=$((faults + 1))
}

# Checks the pages under the folder $1, which messages call $2.
check_manual() {
	local page path anchor target
	for page in "$1"/README.md "$1"/docs/*.md; do
		while IFS='#' read -r path anchor; do
			target=${page%/*}/${path:-${page##*/}}
			checked=$((checked + 1))
			if [[ ! -e $target ]]; then
				fault "${page#"$1"/}, $2: there is no $path"
			elif [[ $anchor ]] && ! grep -qxF -- "$anchor" <(anchors_of "$target"); then
				fault "${page#"$1"/}, $2: ${target##*/} has no heading #$anchor"
			fi
		done < <(links_of "$page")
	done
}

# A man page can point only at other man pages, and at the manual's pages by name.
check_man_page() {
	local link name section
	for link in $(links_of "$1"); do
		fault "$1: a man page cannot link to $link"
	done
	while read -r name section; do
		checked=$((checked + 1))
		[[ -e man/$name.$section.md || $name.$section == weft.3 ]] ||
			{ [[ $section == 3 ]] && grep -qxF "### $name()" docs/api.md; } ||
			fault "$1: there is no man page $name($section)"
	done < <(grep -oP '\bweft[\w-]*\**\(\d\)' "$1" | tr '*()' '   ')
	while read -r name; do
		[[ -e $installed/docs/$name ]] || fault "$1: the manual has no page $name"
	done < <(grep -oP '[\w-]+\.md\b' "$1")
}

while read -r source; do
	read -r destination
	cp -rT "$source" "$installed/$destination"
done < <(grep -oP '"[^"]+": "[^"]+/doc/weft/[^"]+"' "$plan" | sed -E 's|"(.*)": ".*/doc/weft/(.*)"|\1\n\2|')

check_manual . 'in the source'
check_manual "$installed" 'once installed'
for page in man/*.md docs/api.md; do
	check_man_page "$page"
done
for page in docs/*.md; do
	grep -qF "]($page" README.md || fault "README.md does not list $page"
done
((checked > 0 && faults == 0))
