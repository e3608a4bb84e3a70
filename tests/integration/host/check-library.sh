#!/usr/bin/env bash
# usage: check-library.sh LIBRARY HEADER-DIRECTORY
# The shipped library exports its tables and the API of the headers, and nothing else; it needs only the C library.
set -euo pipefail
library=$1 headers=$2
status=0

fail() {
	echo "$*"
	status=1
}

exported=$(nm --dynamic --defined-only --format=just-symbols "$library" | sed '/^GIN_ANVIL_/d; s/@@GIN_ANVIL_.*//' | sort)
expected=$({
	printf 'ncclGinPlugin_v%s\n' 13 14
	printf 'ncclRmaPlugin_v%s\n' 13 14 15 16
	echo anvil_private_tool_ops
	sed -n 's/^ANVIL_API [^(]*\b\(anvil_[a-z0-9_]*\)(.*/\1/p' "$headers"/*.h
} | sort)
diff <(echo "$expected") <(echo "$exported") || fail "these symbols are missing from exports.map (<) or should be hidden (>)"

# Neither a vendor's runtime nor anything else that a host may lack. A sanitizer brings its own.
dynamic=$(readelf --dynamic "$library")
if sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' <<<"$dynamic" | grep -Ev '^(lib(c|m|dl|rt|pthread|asan|ubsan|tsan)\.so|ld-linux)'; then
	fail "these libraries must be opened at run time"
fi
if nm --dynamic --undefined-only --format=just-symbols "$library" | grep -E '^(anvil_|nccl|cu[A-Zd]|hip|hsa|fi_)'; then
	fail "these symbols are undefined"
fi
if nm --dynamic --undefined-only --format=just-symbols "$library" | grep -E '^(_?exit|abort|__assert_fail)(@|$)'; then
	fail "the library must never end the process"
fi
grep -qF 'soname: [libgin-anvil.so.0]' <<<"$dynamic" || fail "programs that are linked already need libgin-anvil.so.0"
[[ $(basename "$(realpath "$library")") != *libnccl* ]] || fail "DeepEP takes a file of this name for a second NCCL"
grep -q NODELETE <<<"$dynamic" || fail "the library must be linked with -z nodelete"

for link in lib{n,r}ccl-{gin,rma}-anvil.so; do
	[[ $(dirname "$library")/$link -ef $library ]] || fail "$link does not lead to the library"
done
exit $status
