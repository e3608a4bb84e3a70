# Splits a Markdown page into files in the folder `to`:
#   N.block   the fenced block that starts at line N
#   index     for each block: N, then the words on its opening fence
#   spans     for each span of inline code: its line's number, then its text
#   links     likewise, for each link's target
#   anchors   those that GitHub gives the headings
function each(text, pattern, before, after, file) {
	while (match(text, pattern)) {
		print FNR, substr(text, RSTART + before, RLENGTH - before - after) >(to "/" file)
		text = substr(text, RSTART + RLENGTH)
	}
}

BEGIN {
	split("index spans links anchors", files)
	for (i in files)
		printf "" >(to "/" files[i])
}

/^[ \t]*(```|~~~)/ {
	indent = match($0, /[`~]/) - 1
	if (block) {
		block = ""
	} else {
		start = FNR
		block = to "/" start ".block"
		printf "" >block
		print FNR, substr($0, indent + 4) >(to "/index")
	}
	next
}

block {
	print substr($0, indent + 1) >block
	next
}

/^#+ / {
	anchor = tolower($0)
	sub(/^#+ +/, "", anchor)
	gsub(/[^a-z0-9_ -]/, "", anchor)
	gsub(/ /, "-", anchor)
	print anchor (seen[anchor] ? "-" seen[anchor] : "") >(to "/anchors")
	seen[anchor]++
}

{
	each($0, "`[^`]+`", 1, 1, "spans")
	gsub(/`[^`]+`/, "")
	each($0, "\\]\\([^)]+\\)", 2, 1, "links")
	each($0, " src=\"[^\"]+\"", 6, 1, "links")
}

END {
	if (block)
		print start, "unclosed" >(to "/index")
}
