/* One operation of a trace, as the pump or the proxy engine saw it. Private to one build. */
#ifndef ANVIL_ABI_TRACE_H
#define ANVIL_ABI_TRACE_H

#include "layout.h"

struct anvil_trace_event {
	uint64_t taken, completed; /* nanoseconds */
	uint64_t bytes;
	uint64_t local_offset, remote_offset; /* the proxy engine keeps a put-value's value in the first */
	uint64_t signal;		      /* an index, or an offset in `signal_window` */
	uint64_t operand;
	uint32_t local_window, remote_window, signal_window; /* serials; 0 for none */
	uint32_t counter;
	uint16_t context;
	uint16_t peer;
	uint16_t flags;	   /* enum anvil_action_flags */
	uint8_t verb;	   /* enum anvil_verb */
	uint8_t discarded; /* after an error */
};
ANVIL_ASSERT_SIZE(anvil_trace_event, 80);

#endif
