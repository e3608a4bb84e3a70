#include "tools/command/command.h"

const struct command decode_command = {.name = "decode", .summary = ""};
