#include "tools/command/command.h"

const struct command soak_command = {.name = "soak", .summary = ""};
