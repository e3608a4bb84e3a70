# usage: awk -f .ci/layers.awk FILE...
# Prints each include that goes against the layers of docs/architecture.md, and fails if there is one.
BEGIN {
	# From the bottom up. The public headers are above the device library, which must not need them.
	count = split("abi devicelib include plugin/util plugin/platform plugin/bootstrap,plugin/transport " \
		"plugin/engine plugin/diag plugin/core plugin/coll plugin/export tools,examples,tests", layers, " ")
	for (i = 1; i <= count; i++)
		for (j = split(layers[i], folders, ","); j; j--)
			height[folders[j]] = i
}

function folder_of(path, parts) {
	split(path, parts, "/")
	# The library's translation units define the public prototypes, so they see them.
	if (path ~ /^devicelib\/[^\/]*\.c$/)
		return "include"
	return parts[1] == "plugin" ? parts[1] "/" parts[2] : parts[1]
}

function exists(path, line, found) {
	found = path == FILENAME || (getline line <path) >= 0
	if (path != FILENAME)
		close(path)
	return found
}

# As the compiler searches. Empty for a header from outside the tree.
function resolve(name, quoted, path) {
	path = FILENAME
	sub(/[^\/]*$/, "", path)
	path = quoted && exists(path name) ? path name : exists(name) ? name : exists("include/" name) ? "include/" name : ""
	while (sub(/[^\/.][^\/]*\/\.\.\//, "", path))
		continue
	return path
}

function complain(message) {
	print FILENAME ":" FNR ": " message
	failed = 1
}

FNR == 1 {
	from = folder_of(FILENAME)
	if (!(from in height))
		complain(from " has no layer; give it one in docs/architecture.md and .ci/layers.awk")
}

/^[ \t]*#[ \t]*include[ \t]*["<]/ && from in height {
	split($0, words, /["<>]/)
	to = folder_of(resolve(words[2], $0 ~ /include[ \t]*"/))
	if (to in height && height[to] > height[from])
		complain(from " may not include " words[2] ": " to " is above it")
}

END {
	exit failed
}
