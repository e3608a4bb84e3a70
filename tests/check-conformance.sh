#!/usr/bin/env bash
# usage: check-conformance.sh [TESTLOG]
# Every behaviour has a row in conformance.tsv, every hazard and promise one in README.md, and every test
# that they name exists. Given Meson's testlog.json of a whole run, the cmocka tests, models and fuzzers must also
# have passed in it.
set -euo pipefail
passed=
if (($#)); then
	passed=$(jq --raw-output '(select(.result == "OK") | .name | split(" ")[-1]),
		(.stdout // "" | scan("\\[ +OK \\] (\\S+)")[0])' "$1")
	[[ $passed ]] || { echo "No test passed in $1." && exit 1; }
fi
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

# check ID TEST
check() {
	if ! exists "$2"; then
		fail "$1: there is no test named \"$2\""
	elif [[ $passed && $2 != gpu:* && $2 != selftest:* ]] && ! grep -qxF "${2/:/-}" <<<"$passed"; then
		fail "$1: \"$2\" did not run, or did not pass"
	fi
}

table=conformance.tsv
while IFS=$'\t' read -r id name words; do
	[[ $id =~ ^[A-Z]+-[0-9]{2}$ && -n $words ]] || fail "the row of \"$id\" is malformed"
	check "$id" "$name"
done <conformance.tsv

for id in DEV-{01..12} IPC-{01..09} GFD-{01..11} HOST-{01..19} CE-{01..19}; do
	grep -q "^$id"$'\t' conformance.tsv || fail "$id has no row"
done

table=README.md
for id in {1..9}. H{01..21}; do
	row=$(grep -F "| $id " $table) || fail "$id has no row"
	tests=${row% |}
	read -ra names <<<"$(tr -d '`,' <<<"${tests##*| }")"
	((${#names[@]})) || fail "$id has no test"
	for name in "${names[@]}"; do
		check "$id" "$name"
	done
done
exit $status
