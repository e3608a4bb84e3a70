#include "tools/command/command.h"

const struct command status_command = {.name = "status", .summary = ""};
