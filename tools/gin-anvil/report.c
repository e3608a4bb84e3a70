/* `gin-anvil report`: the other commands in turn, with all that could identify a machine or its user taken out. */
#include <dlfcn.h>
#include <err.h>
#include <limits.h>
#include <pwd.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "anvil/anvil.h"
#include "command.h"
#include "plugin/util/settings.h"
#include "plugin/util/system.h"

#define MAX_PATTERNS 16
#define MAX_WORDS 12
/* A folder's name may have spaces, but not after the end of a clause or a file's extension. */
#define FOLDERS "/([^ \t\n/]*/|([^ \t\n/.,:;=]+\\.? )+[^ \t\n/=]+/)"

static const struct section {
	const char *title;
	const struct command *command;
	const char *options[4];
	bool logs;    /* at NCCL_DEBUG=INFO */
	bool network; /* forced. It needs libfabric, so it does not decide the exit status */
} sections[] = {
	{"info", &info_command, .logs = true},
	{"selftest", &selftest_command, .logs = false},
	{"selftest, by processes", &selftest_command, {"--processes", "--only", "alltoall,get,order"}, .logs = true},
	{"selftest, with the network forced",
	 &selftest_command,
	 {"--processes", "--only", "alltoall,get,order"},
	 .logs = true,
	 .network = true},
	{"bench", &bench_command, {"--only", "latency,ring-latency,packets,bandwidth"}, .logs = false},
};

/* Where two match at one place the longer wins, but one with no replacement keeps its text from the later ones. */
struct filter {
	struct pattern {
		regex_t regex;
		const char *replacement;
	} patterns[MAX_PATTERNS];
	size_t count;
};

static void add_pattern(struct filter *filter, const char *expression, const char *replacement)
{
	struct pattern *pattern = &filter->patterns[filter->count++];
	pattern->replacement = replacement;
	if (regcomp(&pattern->regex, expression, REG_EXTENDED))
		errx(STATUS_FAILED, "cannot make the filter for %s", replacement ? replacement : "system files");
}

/* `text` as it is spelt, between two expressions. */
static void add_literal(struct filter *filter, const char *before, const char *text, const char *after,
			const char *replacement)
{
	char expression[2 * PATH_MAX + 64], *at = stpcpy(expression, before);
	if (!text || strlen(text) < 2 || strlen(text) >= PATH_MAX)
		return;
	for (; *text; text++) {
		if (strchr("\\^$.|?*+()[{", *text))
			*at++ = '\\';
		*at++ = *text;
	}
	stpcpy(at, after);
	add_pattern(filter, expression, replacement);
}

static void add_folder_of(struct filter *filter, const char *file)
{
	char folder[PATH_MAX];
	const char *slash = strrchr(file, '/');
	if (!slash)
		return;
	snprintf(folder, sizeof(folder), "%.*s", (int)(slash - file), file);
	add_literal(filter, "", folder, FOLDERS "*", "PATH/");
}

static void filter_open(struct filter *filter, char *host)
{
	/* A path goes but for its last part. These come first, as their names may be anything. */
	char path[PATH_MAX];
	add_literal(filter, "", getcwd(path, sizeof(path)), FOLDERS "*", "PATH/");
	add_literal(filter, "", getenv("HOME"), FOLDERS "*", "PATH/");
	Dl_info plugin;
	if (dladdr(anvil_version(), &plugin))
		add_folder_of(filter, plugin.dli_fname);
	if (anvil_setting_text("LIBFABRIC", path, sizeof(path)))
		add_folder_of(filter, path);
	/* Only folders in which users name nothing, and only their start: the rest is still searched for names. */
	add_pattern(filter, "\\B/(dev/(dri|kfd|infiniband)\\b|sys/(class|devices)/|opt/rocm[-.0-9]*/)", NULL);
	add_pattern(filter, "\\B" FOLDERS "+", "PATH/");

	add_pattern(filter, "\\b[0-9]{1,3}(\\.[0-9]{1,3}){3}\\b", "ADDRESS");
	/* IPv6, and the addresses of cards. A PCI address has too few colons. */
	add_pattern(filter, "[[:xdigit:]:]*::[[:xdigit:]:.]*|[[:xdigit:]]{1,4}(:[[:xdigit:]]{1,4}){3,}", "ADDRESS");
	add_pattern(filter, "[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}|[[:xdigit:]]{32,}", "ID");

	const struct passwd *user = getpwuid(geteuid());
	add_literal(filter, "\\b", user ? user->pw_name : NULL, "\\b", "USER");
	host[strcspn(host, ".")] = '\0';
	add_literal(filter, "\\b", host, "(\\.[[:alnum:]-]+)*\\b", "HOST");
}

static void print_filtered(const struct filter *filter, const char *line)
{
	for (regoff_t at = 0, end = (regoff_t)strlen(line); at < end;) {
		regmatch_t first = {end, end};
		const char *replacement = NULL;
		for (const struct pattern *pattern = filter->patterns; pattern < filter->patterns + filter->count;
		     pattern++) {
			regmatch_t match = {at, end};
			if (regexec(&pattern->regex, line, 1, &match, REG_STARTEND))
				continue;
			bool longer = match.rm_so == first.rm_so && match.rm_eo > first.rm_eo;
			if (match.rm_so < first.rm_so || (longer && replacement)) {
				first = match;
				replacement = pattern->replacement;
			}
		}
		printf("%.*s%s", (int)((replacement ? first.rm_so : first.rm_eo) - at), line + at,
		       replacement ? replacement : "");
		at = first.rm_eo;
	}
}

static enum exit_status run_command_of(const struct section *section, const struct options *options)
{
	setenv("NCCL_DEBUG", section->logs ? "INFO" : "WARN", true);
	unsetenv(ANVIL_SETTING_PREFIX "TRACE");
	if (section->network)
		setenv(ANVIL_SETTING_PREFIX "FORCE_NET", "1", true);
	char deadline[48], ranks[32];
	snprintf(deadline, sizeof(deadline), "--deadline=%.0fms", 1000 * options->deadline);
	snprintf(ranks, sizeof(ranks), "--ranks=%d", options->nranks);
	const char *words[MAX_WORDS] = {section->command->name, deadline};
	int count = 2;
	if (options->nranks)
		words[count++] = ranks;
	for (const char *const *option = section->options; *option; option++)
		words[count++] = *option;
	optind = 1;
	return command_main_alone(section->command, count, (char **)words);
}

/* In a process of its own, so that the next section runs whatever becomes of this one. Returns its wait status. */
static int run_section(const struct section *section, const struct options *options, const struct filter *filter)
{
	int ends[2], status;
	if (pipe(ends))
		err(STATUS_FAILED, "cannot make a pipe");
	pid_t child = launch_fork();
	if (!child) {
		dup2(ends[1], STDOUT_FILENO);
		dup2(ends[1], STDERR_FILENO);
		exit((int)run_command_of(section, options));
	}
	close(ends[1]);
	FILE *output = fdopen(ends[0], "r");
	if (!output)
		err(STATUS_FAILED, "cannot read from a pipe");
	char *line = NULL;
	for (size_t size = 0; getline(&line, &size, output) >= 0;)
		print_filtered(filter, line);
	free(line);
	fclose(output);
	waitpid(child, &status, 0);
	return status;
}

static enum exit_status run(const struct options *options)
{
	static struct filter filter;
	struct utsname system;
	uname(&system);
	filter_open(&filter, system.nodename);
	printf("Report of gin-anvil %s, on %s %s, %s, %ld CPUs\n", anvil_version(), system.sysname, system.release,
	       system.machine, sysconf(_SC_NPROCESSORS_ONLN));

	enum exit_status result = STATUS_PASSED;
	for (const struct section *section = sections; section < sections + ANVIL_COUNT_OF(sections); section++) {
		printf("\n== %s\n", section->title);
		double start = launch_now();
		int status = run_section(section, options, &filter);
		if (WIFSIGNALED(status))
			printf("It was ended by a signal: %s\n", strsignal(WTERMSIG(status)));
		printf("== %s: %s, in %.1f s\n", section->title, status ? "FAILED" : "passed", launch_now() - start);
		if (WIFEXITED(status) && WEXITSTATUS(status) == STATUS_NO_PLATFORM)
			return STATUS_NO_PLATFORM;
		if (status && !section->network)
			result = STATUS_FAILED;
	}
	return result;
}

const struct command report_command = {
	.name = "report",
	.summary = "Gather info, the selftest and a short benchmark to send back, without names or addresses.",
	.options = OPTION_RANKS | OPTION_PLATFORM | OPTION_DEADLINE,
	.min_ranks = 2,
	.run = run,
};
