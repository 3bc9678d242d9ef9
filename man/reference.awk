# Writes docs/api.md from the public headers, which are the arguments. It relies on their format.

# Marks the names in a comment's text as code.
function marked(text,    done, name) {
	done = ""
	while (match(text, /@[pc] [A-Za-z0-9_]+|(struct |enum )?(weft|WEFT)_[A-Za-z0-9_*]+(\.h|\(\))?|-E[A-Z0-9]+|<[a-z_]+\.h>/)) {
		name = substr(text, RSTART, RLENGTH)
		done = done substr(text, 1, RSTART - 1)
		text = substr(text, RSTART + RLENGTH)
		sub(/^@[pc] /, "", name)
		done = done "`" name "`"
	}
	return done text
}

function add_line(kind, text) {
	if (prose != "")
		prose = prose (kind == "item" && in_list ? "\n" : "\n\n")
	prose = prose (kind == "item" ? "- " : "") text
	in_list = kind == "item"
	in_block = 1
}

# Takes one line of a comment, without its frame.
function add_comment_line(line,    word) {
	if (line == "") {
		in_block = 0
	} else if (line ~ /^---- .* ----$/) {
		gsub(/^---- |\.? ----$/, "", line)
		sub(/\. /, "\n\n", line)
		add_line("text", "## " marked(line) (line ~ /\n/ ? "." : ""))
		in_block = 0
	} else if (line ~ /^@return /) {
		add_line("item", "Returns: " marked(substr(line, 9)))
	} else if (line ~ /^@(param|retval)/ || line ~ /^  [^ ]+  /) {
		word = line ~ /^@param\[out\]/ ? " (out)" : ""
		sub(/^(@[^ ]+)? +/, "", line)
		match(line, / +/)
		word = "`" substr(line, 1, RSTART - 1) "`" word
		add_line("item", word ": " marked(substr(line, RSTART + RLENGTH)))
	} else if (in_block && (!in_list || line ~ /^ /)) {
		sub(/^ +/, "", line)
		prose = prose " " marked(line)
	} else {
		add_line("text", marked(line))
	}
}

function print_prose() {
	if (prose != "")
		printf "\n%s\n", prose
	prose = ""
	in_block = in_list = 0
}

function heading_of(code) {
	if (code ~ /^#/)
		return ""
	match(code, /^(struct|enum) weft_[a-z0-9_]+ \{/)
	if (RSTART)
		return substr(code, 1, RLENGTH - 2)
	match(code, /weft_[a-z0-9_]+[();]/)
	return substr(code, RSTART, RLENGTH - 1) (code ~ /^typedef/ ? "" : "()")
}

# A call that has an inline wrapper is listed as that wrapper, and with no body.
function print_entry(code,    heading) {
	heading = heading_of(code)
	if (heading ~ /_sized\(\)$/ && prose == "")
		return
	if (heading ~ /\(\)$/) {
		sub(/^(WEFT_API|static inline) /, "", code)
		gsub(/\n[ \t]*/, " ", code)
		sub(/;?$/, ";", code)
		code = wrapped(code)
	}
	gsub(/@[pc] /, "", code)
	gsub(/\/\*\*<?/, "/*", code)
	if (heading != "")
		printf "\n### %s\n", heading
	printf "\n```c\n%s\n```\n", code
	print_prose()
}

function wrapped(call,    count, parts, i, done, line) {
	count = split(call, parts, ", ")
	line = parts[1]
	for (i = 2; i <= count; i++) {
		if (length(line parts[i]) > 70) {
			done = done line ",\n"
			line = "    " parts[i]
		} else {
			line = line ", " parts[i]
		}
	}
	return done line
}

function end_code() {
	if (code != "")
		print_entry(code)
	code = ""
}

BEGIN {
	print "# API reference\n"
	print "`./dev reference` writes this page from the public headers."
}

# A header's first comment introduces it.
FNR == 1 {
	name = FILENAME
	sub(/.*\//, "", name)
	print "\n## " name
}

in_body { in_body = $0 != "}"; next }

in_macro { in_macro = /\\$/; next }

in_comment || (code !~ /^[^#]/ && /^\/\*/) {
	if (!in_comment) {
		end_code()
		describes_next = /^\/\*\*/
	}
	in_comment = !/\*\/$/
	line = $0
	sub(/ *\*\/$/, "", line)
	sub(/^(\/\*\*?| \*) ?/, "", line)
	add_comment_line(line)
	if (!in_comment && !describes_next)
		print_prose()
	next
}

code ~ /^[^#]/ && /^\{$/ { end_code(); in_body = 1; next }

code ~ /^[^#]/ || /^(WEFT_API|static inline|typedef|(struct|enum) .*\{)/ {
	if (code ~ /^#/)
		end_code()
	code = code (code == "" ? "" : "\n") $0
	if (code ~ /\{/ ? /^\};/ : /;$/)
		end_code()
	next
}

# A function-like macro is listed as a call is, with no body.
match($0, /^#define WEFT_[A-Z0-9_]+\([^)]*\)/) {
	code = code (code == "" ? "" : "\n") substr($0, 1, RLENGTH)
	in_macro = /\\$/
	end_code()
	next
}

/^#define WEFT_[A-Z0-9_]+ / && $2 != "WEFT_API" { code = code (code == "" ? "" : "\n") $0; next }

{ end_code() }
