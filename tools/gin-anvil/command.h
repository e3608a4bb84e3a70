#ifndef ANVIL_TOOLS_COMMAND_H
#define ANVIL_TOOLS_COMMAND_H

#include <getopt.h>

#include "job.h"

#ifdef __cplusplus
extern "C" {
#endif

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
	OPTIONS_OF_JOBS = OPTION_RANKS | OPTION_PROCESSES | OPTION_PLATFORM | OPTION_DEADLINE,
};

/* What --only picks. */
struct part {
	const char *name, *summary;
};

struct command {
	const char *name, *summary;
	unsigned options;
	int min_ranks;
	const struct part *(*part)(size_t index); /* null past the last */
	enum exit_status (*run)(const struct options *options);
	/* In place of the four above, for a command that takes operands. argv[0] is its name. */
	enum exit_status (*main)(int argc, char **argv);
};

extern const struct command info_command, selftest_command, bench_command, soak_command, run_command, status_command,
	decode_command;

/* Says what is wrong with the command line, and returns STATUS_USAGE. `command` may be null. */
enum exit_status command_refuse(const struct command *command, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* As getopt_long(), with -h. Returns '?' once it has refused an unknown option, or one that lacks its value. */
int command_next_option(const struct command *command, int argc, char **argv, const struct option *known,
			bool among_operands);
/* Values are spelt as those of settings are. */
bool command_parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *out);
enum exit_status command_parse_deadline(const struct command *command, const char *text, uint64_t *out);

/* Plans a job and runs it, or says why it cannot. */
enum exit_status command_run_job(const struct options *options, bool (*body)(struct rank *rank));

/* `commands` ends with null. */
enum exit_status command_main(const struct command *const *commands, int argc, char **argv);

#ifdef __cplusplus
}
#endif

#endif
