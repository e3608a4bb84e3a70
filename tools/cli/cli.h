/* The command line of gin-anvil and of the benchmarks. */
#ifndef ANVIL_TOOLS_CLI_CLI_H
#define ANVIL_TOOLS_CLI_CLI_H

#include <getopt.h>

#include "tools/launch/launch.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MAX_RANKS 64

enum option_flags {
	OPTION_RANKS = 1 << 0,
	OPTION_PROCESSES = 1 << 1,
	OPTION_ONLY = 1 << 2,
	OPTION_JSON = 1 << 3,
	OPTION_MARKDOWN = 1 << 4,
	OPTION_PLATFORM = 1 << 5,
	OPTION_DEADLINE = 1 << 6,
	OPTION_OPERATIONS = 1 << 7,
	OPTION_SEED = 1 << 8,
	OPTION_HOSTED = 1 << 9,
	OPTION_BRIEF = 1 << 10,
	OPTION_PER_HOST = 1 << 11,
	OPTIONS_OF_JOBS = OPTION_RANKS | OPTION_PROCESSES | OPTION_PER_HOST | OPTION_PLATFORM | OPTION_DEADLINE,
};

struct options {
	int nranks, per_host; /* 0 if not given */
	bool processes, json, markdown, hosted, brief;
	const char *only;	   /* names separated by commas, or null */
	double deadline;	   /* seconds, for any one thing that a rank does */
	uint64_t operations, seed; /* 0 if not given */
	char *const *operands;	   /* ends with null */
};

/* What --only picks: an array whose elements each start with a struct part. */
struct part {
	const char *name, *summary;
};

struct parts {
	const struct part *first;
	size_t count, stride;
};

#define PARTS(array) {&(array)[0].part, sizeof(array) / sizeof((array)[0]), sizeof((array)[0])}

struct command {
	const char *name; /* null if it is the whole program */
	const char *summary;
	const char *operands; /* as --help shows them; null if it takes none */
	unsigned options;
	int min_ranks;
	struct parts parts;
	enum exit_status (*run)(const struct options *options);
	/* In place of the five above, for a command with options of its own. argv[0] is its name. */
	enum exit_status (*main)(int argc, char **argv);
};

/* Says what is wrong with the command line, and returns STATUS_USAGE. `command` may be null. */
enum exit_status command_refuse(const struct command *command, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* As getopt_long(), with -h. Returns '?' once it has refused an unknown option, or one that lacks its value. */
int command_next_option(const struct command *command, int argc, char **argv, const struct option *known,
			bool among_operands);
/* Values are spelt as those of settings are. */
bool command_parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *out);
enum exit_status command_parse_deadline(const struct command *command, const char *text, uint64_t *out);
bool options_select(const struct options *options, const char *name);

/* The whole of main(). `commands` ends with null. */
enum exit_status command_main(const struct command *const *commands, int argc, char **argv);
/* The same for a program that is one command. */
enum exit_status command_main_alone(const struct command *command, int argc, char **argv);

/* Moves what NCCL logs, to the stream that was stdout when it was loaded, out of the way of JSON. */
void divert_log_to_stderr(void);

#ifdef __cplusplus
}
#endif

#endif
