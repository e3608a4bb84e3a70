# Reads a code object's notes, then its disassembly. See check-code.
function fail(text) {
	printf "FAILED: %s, %s: %s\n", target, kernel, text
	failed = 1
}

# Whether some path from instruction `at` reaches a store before it waits for memory.
function stores_unguarded(at, visit,    word) {
	for (; at in code && visited[at] != visit; at++) {
		visited[at] = visit
		split(code[at], word)
		if (code[at] ~ /s_waitcnt.*vmcnt\(0\)/ || word[1] == "s_endpgm")
			return 0
		if (word[1] ~ /_store_|_atomic_/)
			return 1
		if (word[1] ~ /^s_c?branch/ && stores_unguarded(label[word[2]], visit))
			return 1
		if (word[1] == "s_branch")
			return 0
	}
	return 0
}

function check_kernel(    at, write_backs) {
	for (at = 0; at < count; at++) {
		if (code[at] ~ /s_swappc|s_call/)
			fail("a call was not inlined")
		if (code[at] ~ /scratch_|flat_/)
			fail("scratch or generic memory: " code[at])
		if (code[at] ~ /buffer_wbl2/ && ++write_backs && stores_unguarded(at + 1, ++visits))
			fail("no wait between the write-back at instruction " at " and a store")
	}
	if (!write_backs)
		fail("no cache write-back")
	if (note[kernel, ".private_segment_fixed_size:"] != "0")
		fail("it has scratch memory")
	# Lanes with arguments of their own hold those in vector registers too.
	if (!(note[kernel, ".vgpr_count:"] > 0 && note[kernel, ".vgpr_count:"] <= (kernel ~ /per_lane/ ? 40 : 32)))
		fail("too many vector registers")
	printf "%-7s %-20s %3d VGPRs %4d SGPRs %5d instructions\n", target, kernel, note[kernel, ".vgpr_count:"],
		note[kernel, ".sgpr_count:"], count
	checked++
}

FNR == NR {
	if (/hidden_hostcall_buffer|hidden_heap_v1/)
		fail("a kernel asks the runtime for its " $NF)
	if (/^    \.name:/)
		noted[++kernels] = $2
	else if (/^    \./)
		note[noted[kernels], $1] = $2
	next
}

/<L[0-9]+>:$/ {
	label[substr($NF, 2, length($NF) - 3)] = count
	next
}

/>:$/ {
	if (kernel)
		check_kernel()
	kernel = substr($NF, 2, length($NF) - 3)
	count = 0
	split("", code)
}

# What follows a kernel's last instruction is padding.
/^\t/ && !($1 == "s_nop" && code[count - 1] ~ /s_endpgm|s_branch/) && $1 != "..." {
	sub(/ *\/\/.*/, "")
	code[count++] = $0
}

END {
	check_kernel()
	if (checked != kernels)
		fail("the code has " checked " functions, not its " kernels " kernels")
	exit failed
}
