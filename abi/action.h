/* What kernels pass to the device library. <anvil/device.h> has the calls. */
#ifndef ANVIL_ABI_ACTION_H
#define ANVIL_ABI_ACTION_H

#include "context.h"

/* Who makes a call. All threads of the group make it with the same arguments; it acts once, and is a barrier. */
enum anvil_group {
	ANVIL_THREAD,
	ANVIL_WAVE, /* a full warp or wavefront */
	ANVIL_BLOCK,
};

/* In order of width. */
enum anvil_scope {
	ANVIL_SCOPE_THREAD,
	ANVIL_SCOPE_BLOCK,
	ANVIL_SCOPE_DEVICE,
	ANVIL_SCOPE_SYSTEM,
};

enum anvil_action_flags {
	ANVIL_ACTION_INCREMENT = 1 << 0, /* ignores the operand */
	ANVIL_ACTION_ADD = 1 << 1,
	ANVIL_ACTION_AT_ADDRESS = 1 << 2,
	ANVIL_ACTION_WEAK = 1 << 3,
	ANVIL_ACTION_COUNT = 1 << 4,
	ANVIL_ACTION_DIRECT = 1 << 5,
};

/* What goes with a put. Build it with the functions of <anvil/device.h>. */
struct anvil_action {
	uint16_t flags;
	uint8_t given, required; /* enum anvil_scope */
	uint32_t counter;
	uint64_t signal; /* an index, or an offset in `window` */
	uint64_t operand;
	const struct anvil_dev_window *window;
};
ANVIL_ASSERT_SIZE(anvil_action, 32);

/* A context, a peer and two windows, looked up once. Its members are the library's own. */
struct anvil_dev_binding {
	const struct anvil_dev_context *context;
	const struct anvil_dev_window *dst, *src;
	int peer;
	uint32_t n_signals;
	uint64_t dst_base, dst_limit, src_base, src_limit;
	uint64_t signals;
	const uint64_t *state, *dirty;
	uint64_t dirty_mask;
	const struct anvil_ring *ring;
	uint32_t threshold;
};

#define ANVIL_ALL_PEERS (-1)
#define ANVIL_FOREVER UINT64_MAX

#endif
