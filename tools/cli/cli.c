#include "cli.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/util/settings.h"
#include "plugin/util/system.h"

#define DEFAULT_DEADLINE 30
#define MAX_DEADLINE (365 * 24 * 3600 * ANVIL_SECOND)
#define OPTION_HELP (1 << 15)
#define PROGRAM program_invocation_short_name

static const struct {
	int flag;
	const char *name, *argument, *help;
} option_table[] = {
	{OPTION_RANKS, "ranks", "N", "how many ranks (default: one per GPU, and at least 2); they share GPUs in turn"},
	{OPTION_PROCESSES, "processes", NULL, "run ranks as processes rather than threads"},
	{OPTION_PER_HOST, "per-host", "N", "run every N ranks in a process that poses as a host of its own"},
	{OPTION_HOSTED, "hosted", NULL, "let NCCL's proxy thread drive the plugin"},
	{OPTION_ONLY, "only", "NAME,...", "run only these"},
	{OPTION_BRIEF, "brief", NULL, "move far less data, for an emulated GPU"},
	{OPTION_OPERATIONS, "operations", "N",
	 "stop after this many checked operations of all ranks (default: 1000000)"},
	{OPTION_SEED, "seed", "N", "what chooses the operations (default: 0)"},
	{OPTION_JSON, "json", NULL, "print JSON"},
	{OPTION_MARKDOWN, "markdown", NULL, "print only the manual page of the settings"},
	{OPTION_PLATFORM, "platform", "NAME", "auto, hip, cuda or cpu (default: " ANVIL_SETTING_PREFIX "PLATFORM)"},
	{OPTION_DEADLINE, "deadline", "SECONDS", "give up, saying what hung, when one step takes longer (default: 30)"},
	{OPTION_HELP, "help", NULL, "print this"},
};

static const char *name_of(const struct command *command)
{
	return command->name ? command->name : "it";
}

static const struct part *part_at(const struct command *command, size_t index)
{
	return (const struct part *)((const char *)command->parts.first + index * command->parts.stride);
}

static void print_invocation(const struct command *command, FILE *to)
{
	fputs(PROGRAM, to);
	if (command && command->name)
		fprintf(to, " %s", command->name);
}

enum exit_status command_refuse(const struct command *command, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	fprintf(stderr, "%s: ", PROGRAM);
	vfprintf(stderr, format, arguments);
	fputs("; see `", stderr);
	print_invocation(command, stderr);
	fputs(" --help`\n", stderr);
	va_end(arguments);
	return STATUS_USAGE;
}

static void print_commands(const struct command *const *commands, FILE *to)
{
	fprintf(to, "Usage: %s COMMAND [OPTION...]\n\nCommands:\n", PROGRAM);
	for (; *commands; commands++)
		fprintf(to, "  %-10s %s\n", (*commands)->name, (*commands)->summary);
	fprintf(to,
		"\n`%s COMMAND --help` lists a command's options. With no GPU, add `--platform cpu`.\n"
		"Exit status: 0 passed, 1 failed, 2 bad usage, 77 the platform is not usable.\n",
		PROGRAM);
}

static void print_help(const struct command *command)
{
	printf("Usage: ");
	print_invocation(command, stdout);
	printf(" [OPTION...]%s%s\n%s\n\nOptions:\n", command->operands ? " " : "",
	       command->operands ? command->operands : "", command->summary);
	for (size_t i = 0; i < ANVIL_COUNT_OF(option_table); i++) {
		char usage[32];
		snprintf(usage, sizeof(usage), "--%s %s", option_table[i].name,
			 option_table[i].argument ? option_table[i].argument : "");
		if ((command->options | OPTION_HELP) & (unsigned)option_table[i].flag)
			printf("  %-20s %s\n", usage, option_table[i].help);
	}
	if (command->parts.count)
		printf("\nNames for --only:\n");
	for (size_t i = 0; i < command->parts.count; i++)
		printf("  %-20s %s\n", part_at(command, i)->name, part_at(command, i)->summary);
}

static bool starts_with_name(const char *list, const char *name)
{
	return strcspn(list, ",") == strlen(name) && !strncmp(list, name, strlen(name));
}

/* Null after the last. */
static const char *next_name(const char *list)
{
	const char *comma = strchr(list, ',');
	return comma ? comma + 1 : NULL;
}

bool options_select(const struct options *options, const char *name)
{
	for (const char *list = options->only; list; list = next_name(list))
		if (starts_with_name(list, name))
			return true;
	return !options->only;
}

static enum exit_status check_names(const struct command *command, const char *list)
{
	for (; list; list = next_name(list)) {
		size_t i = 0;
		while (i < command->parts.count && !starts_with_name(list, part_at(command, i)->name))
			i++;
		if (i == command->parts.count)
			return command_refuse(command, "%s has nothing named '%.*s'", name_of(command),
					      (int)strcspn(list, ","), list);
	}
	return STATUS_PASSED;
}

static bool parse(enum anvil_setting_type type, uint64_t least, uint64_t most, const char *text, uint64_t *out)
{
	struct anvil_setting setting = {.type = type, .fallback = "", .min = least, .max = most};
	return anvil_setting_parse(&setting, text, out);
}

bool command_parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *out)
{
	return parse(ANVIL_SETTING_NUMBER, least, most, text, out);
}

enum exit_status command_parse_deadline(const struct command *command, const char *text, uint64_t *out)
{
	if (!parse(ANVIL_SETTING_DURATION, ANVIL_MS, MAX_DEADLINE, text, out))
		return command_refuse(command, "--deadline takes a time such as 10 or 500ms, not '%s'", text);
	return STATUS_PASSED;
}

static bool is_platform(const char *text)
{
	const struct anvil_setting *setting = anvil_setting_table;
	while (strcmp(setting->name, "PLATFORM") != 0)
		setting++;
	return anvil_setting_parse(setting, text, &(uint64_t){0});
}

int command_next_option(const struct command *command, int argc, char **argv, const struct option *known,
			bool among_operands)
{
	int at = optind, flag = getopt_long(argc, argv, among_operands ? ":h" : "+:h", known, NULL);
	if (flag != ':' && flag != '?')
		return flag;
	while (argv[at][0] != '-' || !argv[at][1])
		at++;
	if (flag == ':')
		command_refuse(command, "%s needs a value", argv[at]);
	else
		command_refuse(command, "%s has no option %s", name_of(command), argv[at]);
	return '?';
}

static enum exit_status apply_option(const struct command *command, int flag, const char *text, struct options *options)
{
	uint64_t value;
	switch (flag) {
	case OPTION_RANKS:
		if (!command_parse_number(text, (uint64_t)command->min_ranks, MAX_RANKS, &value))
			return command_refuse(command, "--ranks takes a number from %d to %d, not '%s'",
					      command->min_ranks, MAX_RANKS, text);
		options->nranks = (int)value;
		break;
	case OPTION_PER_HOST:
		if (!command_parse_number(text, 1, MAX_RANKS, &value))
			return command_refuse(command, "--per-host takes a number from 1 to %d, not '%s'", MAX_RANKS,
					      text);
		options->per_host = (int)value;
		break;
	case OPTION_OPERATIONS:
		if (!command_parse_number(text, 1, 1ULL << 62, &options->operations))
			return command_refuse(command, "--operations takes a number from 1 to 2^62, not '%s'", text);
		break;
	case OPTION_SEED:
		if (!command_parse_number(text, 0, UINT64_MAX - 1, &options->seed))
			return command_refuse(command, "--seed takes a number from 0 to 2^64 - 2, not '%s'", text);
		break;
	case OPTION_PLATFORM:
		if (!is_platform(text))
			return command_refuse(command, "--platform takes auto, hip, cuda or cpu, not '%s'", text);
		setenv(ANVIL_SETTING_PREFIX "PLATFORM", text, true);
		break;
	case OPTION_DEADLINE:
		if (command_parse_deadline(command, text, &value))
			return STATUS_USAGE;
		options->deadline = (double)value / ANVIL_SECOND;
		break;
	case OPTION_ONLY:
		if (options->only)
			return command_refuse(command, "give --only once, with commas between the names");
		options->only = text;
		return check_names(command, text);
	default:
		options->processes |= flag == OPTION_PROCESSES;
		options->hosted |= flag == OPTION_HOSTED;
		options->brief |= flag == OPTION_BRIEF;
		options->json |= flag == OPTION_JSON;
		options->markdown |= flag == OPTION_MARKDOWN;
	}
	return STATUS_PASSED;
}

static enum exit_status parse_and_run(const struct command *command, int argc, char **argv)
{
	struct option known[ANVIL_COUNT_OF(option_table) + 1] = {0}, *next = known;
	for (size_t i = 0; i < ANVIL_COUNT_OF(option_table); i++)
		if ((command->options | OPTION_HELP) & (unsigned)option_table[i].flag)
			*next++ = (struct option){option_table[i].name, option_table[i].argument != NULL, NULL,
						  option_table[i].flag};

	struct options options = {.deadline = DEFAULT_DEADLINE};
	for (int flag; (flag = command_next_option(command, argc, argv, known, command->operands)) != -1;) {
		if (flag == OPTION_HELP || flag == 'h') {
			print_help(command);
			return STATUS_PASSED;
		}
		if (flag == '?' || apply_option(command, flag, optarg, &options))
			return STATUS_USAGE;
	}
	options.operands = argv + optind;
	if (optind < argc && !command->operands)
		return command_refuse(command, "%s takes only options, not '%s'", name_of(command), argv[optind]);
	if (options.json && options.markdown)
		return command_refuse(command, "give only one of --json and --markdown");
	if (options.processes && options.per_host)
		return command_refuse(command, "give only one of --processes and --per-host");
	return command->run(&options);
}

static enum exit_status dispatch(const struct command *const *commands, int argc, char **argv)
{
	if (argc < 2) {
		print_commands(commands, stderr);
		return STATUS_USAGE;
	}
	if (argc == 3 && !strcmp(argv[1], "help")) {
		argv[1] = argv[2];
		argv[2] = "--help";
	}
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
		print_commands(commands, stdout);
		return STATUS_PASSED;
	}
	if (!strcmp(argv[1], "--version")) {
		printf("gin-anvil " ANVIL_TOOL_VERSION "\n");
		return STATUS_PASSED;
	}
	for (; *commands; commands++)
		if (!strcmp((*commands)->name, argv[1]))
			return (*commands)->main ? (*commands)->main(argc - 1, argv + 1)
						 : parse_and_run(*commands, argc - 1, argv + 1);
	return command_refuse(NULL, "there is no command '%s'", argv[1]);
}

enum exit_status command_main(const struct command *const *commands, int argc, char **argv)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	return launch_flush(dispatch(commands, argc, argv));
}

enum exit_status command_main_alone(const struct command *command, int argc, char **argv)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	return launch_flush(parse_and_run(command, argc, argv));
}

/* NCCL_DEBUG_FILE=/dev/stderr would truncate a file. */
void divert_log_to_stderr(void)
{
	int copy = dup(STDOUT_FILENO);
	FILE *output = copy < 0 ? NULL : fdopen(copy, "w");
	if (!output || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) {
		perror(PROGRAM);
		rank_give_up();
	}
	setvbuf(output, NULL, _IOLBF, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	stdout = output;
}
