/* The drop-in header's bounds checks, in the steps of lookup.h. It is plain C, so that a test can run it on the CPU. */
#ifndef ANVIL_NCCL_GIN_RESOLVE_H
#define ANVIL_NCCL_GIN_RESOLVE_H

#include "devicelib/arch/lookup.h"
#include "devicelib/common/resolve.h"

/* Defines anvil_gin_NAME(object), which reads a field; 0, and at once, if the object is null. */
#define ANVIL_GIN_READER(name, type, field, offset, bits)                                    \
	ANVIL_INLINE __typeof__(((type *)0)->field + 0) anvil_gin_##name(const type *object) \
	{                                                                                    \
		ANVIL_STATIC_ASSERT(offsetof(type, field) == (offset) &&                     \
				    sizeof(__typeof__(object->field)) == (bits) / 8);        \
		__typeof__(object->field + 0) value;                                         \
		ANVIL_READ_FIELD(value, object, offset, bits);                               \
		return value;                                                                \
	}
ANVIL_GIN_READER(nranks, struct anvil_dev_context, nranks, 4, 32)
ANVIL_GIN_READER(threshold, struct anvil_dev_context, threshold, 8, 32)
ANVIL_GIN_READER(flags, struct anvil_dev_context, flags, 12, 32)
ANVIL_GIN_READER(channels, struct anvil_dev_context, channels, 20, 32)
ANVIL_GIN_READER(n_signals, struct anvil_dev_context, n_signals, 32, 32)
ANVIL_GIN_READER(n_counters, struct anvil_dev_context, n_counters, 36, 32)
ANVIL_GIN_READER(state, struct anvil_dev_context, state, 48, 64)
ANVIL_GIN_READER(counters, struct anvil_dev_context, counters, 80, 64)
ANVIL_GIN_READER(peer_signals, struct anvil_dev_context, peer_signals, 88, 64)
ANVIL_GIN_READER(signal_offset, struct anvil_dev_context, signal_offset, 96, 64)
ANVIL_GIN_READER(dirty, struct anvil_dev_context, dirty, 112, 64)
ANVIL_GIN_READER(threshold_per_thread, struct anvil_dev_context, threshold_per_thread, 172, 32)
ANVIL_GIN_READER(queue_pairs, struct anvil_dev_context, queue_pairs, 192, 64)
ANVIL_GIN_READER(base, struct anvil_dev_mapping, base, 0, 64)
ANVIL_GIN_READER(size, struct anvil_dev_mapping, size, 8, 64)
ANVIL_GIN_READER(local_base, struct anvil_dev_window, local.base, 0, 64)
ANVIL_GIN_READER(local_size, struct anvil_dev_window, local.size, 8, 64)

/* `limit`, or 0 for what is not mapped, so that one comparison tests for both. */
ANVIL_INLINE uint64_t anvil_gin_if_mapped(uint64_t base, uint64_t limit)
{
	uint64_t result;
	ANVIL_IF_SET(result, base, limit);
	return result;
}

ANVIL_INLINE struct anvil_dev_mapping anvil_gin_mapping(const struct anvil_dev_mapping *at)
{
	uint64_t base = anvil_gin_base(at);
	struct anvil_dev_mapping mapping = {base, anvil_gin_if_mapped(base, anvil_gin_size(at))};
	return mapping;
}

/* Defines anvil_gin_NAME(), a peer's entry in the mappings that start at `offset`; null if there is none. */
#define ANVIL_GIN_ENTRY(name, type, offset)                                                                          \
	ANVIL_INLINE const struct anvil_dev_mapping *anvil_gin_##name(const type *object, int peer, uint32_t nranks) \
	{                                                                                                            \
		const struct anvil_dev_mapping *entry;                                                               \
		ANVIL_FIND_ENTRY(entry, object, offset, peer, nranks, 16);                                           \
		return entry;                                                                                        \
	}
ANVIL_STATIC_ASSERT(sizeof(struct anvil_dev_mapping) == 16 && sizeof(struct anvil_dev_window) == 32);
ANVIL_GIN_ENTRY(table_entry, struct anvil_dev_mapping, 0)
ANVIL_GIN_ENTRY(window_entry, struct anvil_dev_window, 32)

/* As anvil_resolve() for a valid peer, but it only returns whether stores and atomics can do it all. */
ANVIL_INLINE bool anvil_gin_resolve(const struct anvil_dev_context *context, int peer,
				    const struct anvil_request *request, struct anvil_op *op)
{
	const struct anvil_action *action = &request->action;
	uint32_t nranks = anvil_gin_nranks(context);
	bool valid = true;
	*op = anvil_empty_op();

	if (action->flags & ANVIL_ACTION_COUNT) {
		op->counter = (uint64_t)anvil_gin_counters(context) + 8 * (uint64_t)action->counter;
		valid &= action->counter < anvil_gin_n_counters(context);
	}
	op->operand = anvil_operand(action);
	op->after_signals = request->verb == ANVIL_VERB_NONE && anvil_signals_strongly(action);
	if (action->flags & ANVIL_ACTION_AT_ADDRESS) {
		struct anvil_dev_mapping at = anvil_gin_mapping(anvil_gin_window_entry(action->window, peer, nranks));
		op->signal = at.base + action->signal;
		valid &= anvil_within(action->signal, 8, at.size) & !(op->signal & 7);
	} else if (anvil_signals(action)) {
		const struct anvil_dev_mapping *table = anvil_gin_peer_signals(context);
		uint64_t base = anvil_gin_base(anvil_gin_table_entry(table, peer, nranks));
		op->signal = base + anvil_gin_signal_offset(context) + 8 * action->signal;
		valid &= (base != 0) & (action->signal < anvil_gin_n_signals(context));
	}
	if (request->verb != ANVIL_VERB_NONE) {
		struct anvil_dev_mapping remote =
			anvil_gin_mapping(anvil_gin_window_entry(request->remote, peer, nranks));
		uint64_t there = remote.base + request->remote_offset, here = request->value;
		op->bytes = request->bytes;
		op->is_value = request->verb == ANVIL_VERB_PUT_VALUE;
		valid &= anvil_within(request->remote_offset, op->bytes, remote.size);
		if (!op->is_value) {
			uint64_t base = anvil_gin_local_base(request->local);
			uint64_t size = anvil_gin_if_mapped(base, anvil_gin_local_size(request->local));
			here = base + request->local_offset;
			valid &= anvil_within(request->local_offset, op->bytes, size);
		}
		op->dst = request->verb == ANVIL_VERB_GET ? here : there;
		op->src = request->verb == ANVIL_VERB_GET ? there : here;
	}
	return valid;
}

#endif
