#!/usr/bin/env bash
# Every behaviour has a row in conformance.tsv, every hazard and promise one in docs/contract.md, and every test
# that they name exists.
set -euo pipefail
cd "$(dirname "$0")"
status=0

fail() {
	echo "$table: $*"
	status=1
}

exists() {
	local name=${1#*:}
	case $1 in
	model:*) grep -q "'$name'" models/meson.build ;;
	fuzz:*) grep -q "'$name':" fuzz/meson.build ;;
	selftest:*) grep -qF "{{\"$name\"," ../tools/gin-anvil/selftest/selftest.c ;;
	gpu:*) [[ -e gpu/$name.cu ]] || grep -rqF --include='*.cu' "{\"$name\"," . ;;
	*) grep -rqE --include='*.c' "cmocka_unit_test[a-z_]*\(${name}[,)]" . ;;
	esac
}

table=conformance.tsv
while IFS=$'\t' read -r id name words; do
	[[ $id =~ ^[A-Z]+-[0-9]{2}$ && -n $words ]] || fail "the row of \"$id\" is malformed"
	exists "$name" || fail "$id: there is no test named \"$name\""
done <conformance.tsv

for id in DEV-{01..12} IPC-{01..09} GFD-{01..11} HOST-{01..19} CE-{01..19}; do
	grep -q "^$id"$'\t' conformance.tsv || fail "$id has no row"
done

table=../docs/contract.md
for id in {1..9}. H{01..21}; do
	row=$(grep -F "| $id " $table) || fail "$id has no row"
	tests=${row% |}
	read -ra names <<<"$(tr -d '`,' <<<"${tests##*| }")"
	((${#names[@]})) || fail "$id has no test"
	for name in "${names[@]}"; do
		exists "$name" || fail "$id: there is no test named \"$name\""
	done
done
exit $status
