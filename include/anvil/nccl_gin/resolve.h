/*
 * The drop-in header's bounds checks, over the readers of handles.h. It is plain C, so that a test can run it on the
 * CPU with readers of its own.
 */
#ifndef ANVIL_NCCL_GIN_RESOLVE_H
#define ANVIL_NCCL_GIN_RESOLVE_H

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
