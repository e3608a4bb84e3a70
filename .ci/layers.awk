# usage: awk -f .ci/layers.awk FILE...
# Prints each include that goes against the layers of docs/architecture.md, and each pair of folders that include
# each other, and vendor code in the device headers outside arch/. Fails if there is one.
BEGIN {
	# From the bottom up. The public headers are above the device library, which must not need them.
	count = split("abi devicelib include plugin/util plugin/platform plugin/bootstrap,plugin/transport " \
		"plugin/engine plugin/diag plugin/core plugin/coll plugin/export examples tools,tests", layers, " ")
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

function parent_of(path) {
	# The drop-in header is the entry to the folder of its name.
	if (path == "include/anvil/nccl_gin.h")
		return "include/anvil/nccl_gin"
	sub(/\/[^\/]*$/, "", path)
	return path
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

FILENAME ~ /^(include|devicelib)\// && FILENAME !~ /^devicelib\/arch\// && /(^|[^a-z])asm[_ (]|__builtin_amdgcn|__nvvm/ {
	complain("vendor code belongs in devicelib/arch/")
}

/^[ \t]*#[ \t]*include[ \t]*["<]/ && from in height {
	split($0, words, /["<>]/)
	header = resolve(words[2], $0 ~ /include[ \t]*"/)
	to = folder_of(header)
	if (to in height && height[to] > height[from])
		complain(from " may not include " words[2] ": " to " is above it")

	here = parent_of(FILENAME)
	there = parent_of(header)
	if (header != "" && here != there && !((here, there) in first_include)) {
		first_include[here, there] = FILENAME ":" FNR
		if ((there, here) in first_include)
			complain(here " and " there " include each other; see also " first_include[there, here])
	}
}

END {
	exit failed
}
