/* Every NCCL_GIN_ANVIL_ setting, in one typed table. A communicator keeps the values it was created with. */
#ifndef ANVIL_UTIL_SETTINGS_H
#define ANVIL_UTIL_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ANVIL_SETTING_PREFIX "NCCL_GIN_ANVIL_"

/* Starts the help of a hook, which the page of settings leaves out. */
#define ANVIL_FOR_TESTS "For tests: "

/* The value of a setting that is left to the platform or to the job's shape. */
#define ANVIL_AUTO UINT64_MAX

/* A century, which sums of times can bear. */
#define ANVIL_NEVER (36500ULL * 86400 * 1000000000)

enum anvil_platform_choice {
	ANVIL_PLATFORM_AUTO,
	ANVIL_PLATFORM_HIP,
	ANVIL_PLATFORM_CUDA,
	ANVIL_PLATFORM_CPU,
};

/* Durations are in nanoseconds. */
struct anvil_settings {
	uint64_t platform;
	uint64_t rank_timeout; /* for a rank that is alive; ANVIL_AUTO, which is none, unless the user has set it */
	uint64_t timeout;      /* for all else that stands still; it follows from that */

	uint64_t threshold;
	uint64_t channels;
	uint64_t fused_signal;
	uint64_t ring_bytes;

	uint64_t pump_sms;
	uint64_t pump_idle;
	uint64_t pump_lifetime;

	uint64_t coll_compute_units;
	uint64_t coll_threshold;
	uint64_t coll_rings;

	uint64_t peer_atomics;
	uint64_t force_net;
	uint64_t net_direct;
	uint64_t net_copy_engines;

	uint64_t check;
	uint64_t shuffle;
	uint64_t trace_limit;
	uint64_t count;

	uint64_t cpu_delay;
	uint64_t first_index;
};

enum anvil_setting_type {
	ANVIL_SETTING_SWITCH,	    /* 1, on, yes, true; 0, off, no, false */
	ANVIL_SETTING_NUMBER,	    /* decimal or 0x hexadecimal */
	ANVIL_SETTING_BYTES,	    /* a number, with k, m or g for powers of 1024 */
	ANVIL_SETTING_POWER_OF_TWO, /* bytes */
	ANVIL_SETTING_DURATION,	    /* seconds, or with us, ms, s or min */
	ANVIL_SETTING_TIMEOUT,	    /* a duration; 0 or inf is ANVIL_NEVER */
	ANVIL_SETTING_CHOICE,	    /* the index of a word in `choices` */
	ANVIL_SETTING_TEXT,	    /* read where it is used, by anvil_setting_text() */
};

struct anvil_setting {
	const char *name; /* after the prefix */
	enum anvil_setting_type type;
	size_t offset;	      /* in struct anvil_settings */
	const char *fallback; /* the default, as one would type it; "auto" is ANVIL_AUTO */
	uint64_t min, max;
	const char *choices; /* separated by ", " */
	const char *help;
};

extern const struct anvil_setting anvil_setting_table[];
extern const size_t anvil_setting_count;

/* Reads the environment. A bad value gives the default; it and a misspelt name are warned of. */
void anvil_settings_read(struct anvil_settings *out);

/* Returns false, leaving *out alone, if `text` is no value of this setting. */
bool anvil_setting_parse(const struct anvil_setting *setting, const char *text, uint64_t *out);

/* Writes a setting's value as one would type it. */
void anvil_setting_format(const struct anvil_setting *setting, const struct anvil_settings *values, char *out,
			  size_t size);

/* The variable's text without surrounding spaces or quotes. Returns false if it is unset, empty or too long. */
bool anvil_setting_text(const char *name, char *out, size_t size);

/* Copies `text` without surrounding spaces or quotes. Returns false if it does not fit. */
bool anvil_trim(const char *text, char *out, size_t size);

#endif
