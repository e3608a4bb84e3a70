#include "tools/command/command.h"

const struct command run_command = {.name = "run", .summary = ""};
