/* Defaults for the settings of other libraries, which take them from the environment alone. */
#ifndef ANVIL_UTIL_ENVIRONMENT_H
#define ANVIL_UTIL_ENVIRONMENT_H

/* Sets the variable unless the user has. Other threads may be reading the environment. */
int anvil_environment_default(const char *name, const char *value);
/* The same, but only while `call` runs. Returns its result. */
int anvil_environment_default_during(const char *name, const char *value, int (*call)(void *arg), void *arg);

#endif
