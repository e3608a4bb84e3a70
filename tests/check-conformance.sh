#!/usr/bin/env bash
# Every behaviour has a row in conformance.tsv, and every row names a cmocka test.
set -euo pipefail
cd "$(dirname "$0")"
status=0

fail() {
	echo "conformance.tsv: $*"
	status=1
}

while IFS=$'\t' read -r id name words; do
	[[ $id =~ ^[A-Z]+-[0-9]{2}$ && -n $words ]] || fail "the row of \"$id\" is malformed"
	grep -rqE --include='*.c' "cmocka_unit_test[a-z_]*\(${name}[,)]" . || fail "$id: there is no test named \"$name\""
done <conformance.tsv

for id in DEV-{01..12} IPC-{01..09} GFD-{01..11} HOST-{01..19} CE-{01..19}; do
	grep -q "^$id"$'\t' conformance.tsv || fail "$id has no row"
done
exit $status
