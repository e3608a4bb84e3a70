# Reads budget.tsv, then what `ptxas -v` printed.
function complain(message) {
	print message
	failed = 1
}

FNR == NR {
	if ($1 !~ /^#/ && (with_nccl != "" || $1 !~ /^rebuilt_/)) {
		max_registers[$1] = $2
		max_spilled[$1] = $3
	}
	next
}

/error/ { print }
/Compiling entry function/ { split($0, words, "'"); kernel = words[2] }
# Functions that it calls count too.
/bytes spill stores/ { spilled[kernel] += $5 }
/Used [0-9]+ registers/ { registers[kernel] = $5 }

END {
	for (kernel in registers) {
		used = kernel ": " registers[kernel] " registers, " spilled[kernel] " bytes spilled"
		if (!(kernel in max_registers))
			complain(used "; give it a row in budget.tsv")
		else if (registers[kernel] > max_registers[kernel] || spilled[kernel] > max_spilled[kernel])
			complain(used "; the budget is " max_registers[kernel] " and " max_spilled[kernel])
		else
			print used
	}
	for (kernel in max_registers)
		if (!(kernel in registers))
			complain(kernel " is in budget.tsv, but was not compiled")
	exit failed
}
