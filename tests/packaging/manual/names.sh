# shellcheck shell=bash
# Checks the settings, options and paths that a piece of text names. Needs `tool`, `source`, `build` and `complain`.
: "${tool:?}" "${source:?}" "${build:?}"

known_settings=$("$tool" info --markdown && cat "$source/tests/README.md")

check_settings() {
	local setting warning
	while read -r setting; do
		if [[ $known_settings != *"\`${setting%%=*}\`"* ]]; then
			complain "there is no setting ${setting%%=*}"
		# A value in capitals stands for the reader's own. The fault ends `info` before it opens a device.
		elif [[ $setting == *=[a-z0-9]* ]] &&
			warning=$(grep -o "$setting is ignored.*" <(env "$setting" NCCL_GIN_ANVIL_FAULT=probe "$tool" info 2>&1)); then
			complain "$warning"
		fi
	done < <(grep -oE 'NCCL_GIN_ANVIL_[A-Z0-9_]*[A-Z0-9]\b(=[[:alnum:].]+)?' <<<"$1")
}

check_subcommands() {
	local command arguments help word start
	while read -r _ command arguments; do
		if ! help=$("$tool" "$command" --help 2>&1); then
			complain "gin-anvil has no command $command"
			continue
		fi
		while read -r word; do
			[[ $word == --* ]] && start='[ []' || start='^ +'
			grep -qE -- "$start$word\b([^-]|$)" <<<"$help" || complain "gin-anvil $command does not know $word"
		done < <(grep -oE -- '--only [a-z,-]+|--[a-z-]+' <<<"${arguments%%-- *}" | tr ' ,' '\n')
	done < <(grep -oP '(^|[ (]|tools/|bin/)\Kgin-anvil(-nccl)? +[a-z]+(?= |$|[|;&)])[^|;&)]*' <<<"$1")
}

check_meson_options() {
	local option
	while read -r option; do
		grep -qF "\"name\": \"${option:2:-1}\"" "$build/meson-info/intro-buildoptions.json" ||
			complain "the build has no option ${option%=}"
	done < <(grep -E 'meson |quickstart ' <<<"$1" | grep -oE -- '-D[a-z_]+=')
}

# A program for NCCL, which a build may leave out, must at least have the start of its name in a meson.build.
is_built() {
	local name=${1##*/}
	compgen -G "$build/$1" >/dev/null ||
		grep -qsF "'${name%%-[0-9]*}" "$source/${1%/*}/meson.build" ||
		{ [[ $name == *-bench-* ]] && grep -qF "'${name%%-bench-*}-bench" "$source/tools/bench/meson.build"; }
}

check_paths() {
	local path
	while read -r path; do
		path=${path/\{*/*} path=${path%.}
		if [[ $path == build/* ]]; then
			is_built "${path#build/}" || complain "nothing builds $path"
		else
			compgen -G "$source/$path" >/dev/null || complain "there is no $path"
		fi
	done < <(grep -oP '(?<![\w/$.}-])(build/)?(abi|devicelib|docs|examples|include(?=/anvil)|plugin|tests|tools)/[\w./*{-]*' <<<"$1")
}

check_names() {
	[[ $1 != *NCCL_GIN_ANVIL_* ]] || check_settings "$1"
	[[ $1 != */* ]] || check_paths "$1"
}

check_commands() {
	local lines
	[[ $1 == *gin-anvil* || $1 == *-D* ]] || return 0
	lines=$(sed -E 's/(^|[[:space:]])#.*//' <<<"${1//$'\\\n'/}")
	check_subcommands "$lines"
	check_meson_options "$lines"
}
