#include "command.h"

int main(int argc, char **argv)
{
	static const struct command *const commands[] = {&info_command,	  &selftest_command, &bench_command,
							 &soak_command,	  &report_command,   &run_command,
							 &status_command, &decode_command,   NULL};
	return (int)command_main(commands, argc, argv);
}
