/* Builds, posts and decodes NCCL's proxy descriptors; abi/gfd.h has the format. */
#ifndef ANVIL_DEVICELIB_COMMON_DESCRIPTOR_H
#define ANVIL_DEVICELIB_COMMON_DESCRIPTOR_H

#include "wait.h"

#define ANVIL_BITS(word, shift, width) ((word) >> (shift) & ((1ull << (width)) - 1))

/* A signal by address has a descriptor to itself, so a request with one has no data and no counter. */
ANVIL_INLINE uint32_t anvil_gfd_encode_op(enum anvil_verb verb, uint32_t action_flags)
{
	if (verb == ANVIL_VERB_GET)
		return ANVIL_GFD_GET;
	uint32_t op = action_flags & ANVIL_ACTION_INCREMENT ? ANVIL_GFD_SIGNAL_INC
		      : action_flags & ANVIL_ACTION_ADD	    ? ANVIL_GFD_SIGNAL_ADD
							    : 0;
	if (op && action_flags & ANVIL_ACTION_AT_ADDRESS)
		return op | ANVIL_GFD_SIGNAL_AT;
	return op | ANVIL_GFD_PUT | (verb == ANVIL_VERB_PUT_VALUE ? ANVIL_GFD_INLINE : 0) |
	       (action_flags & ANVIL_ACTION_COUNT ? ANVIL_GFD_COUNTER : 0);
}

ANVIL_INLINE struct anvil_gfd anvil_gfd_build(uint32_t version, uint32_t op, const struct anvil_request *request)
{
	const struct anvil_action *action = &request->action;
	bool get = request->verb == ANVIL_VERB_GET;
	uint64_t signal = op & ANVIL_GFD_SIGNAL_AT ? 0 : action->signal;
	struct anvil_gfd gfd = {{0}};
	gfd.word[0] = (uint64_t)version << 1 | request->bytes << 7;
	if (request->verb == ANVIL_VERB_PUT_VALUE) {
		uint64_t value =
			request->bytes < 8 ? ANVIL_BITS(request->value, 0, 8 * request->bytes) : request->value;
		gfd.word[1] = ANVIL_BITS(value, 0, 48) << 8;
		gfd.word[2] = value >> 48 << 8;
	} else if (op & ANVIL_GFD_SIGNAL_AT) {
		gfd.word[1] = action->signal << 1;
		gfd.word[2] = (uint64_t)action->window << 1;
	} else {
		gfd.word[1] = (get ? request->remote_offset : request->local_offset) << 1;
		gfd.word[2] = (uint64_t)(get ? request->remote : request->local) << 1;
	}
	gfd.word[3] = (get ? request->local_offset : request->remote_offset) << 1;
	gfd.word[4] = (uint64_t)(get ? request->local : request->remote) << 1;
	gfd.word[5] = ANVIL_BITS(action->counter, 0, 23) << 1 | ANVIL_BITS(signal, 0, 24) << 24 | action->operand << 48;
	gfd.word[6] = (uint64_t)(version >= 2 && anvil_signals_strongly(action)) << 1 | action->operand >> 16 << 8;
	gfd.word[7] = (uint64_t)op << 8;
	for (uint32_t i = 0; i < ANVIL_GFD_WORDS; i++)
		gfd.word[i] |= ANVIL_GFD_VALID;
	return gfd;
}

ANVIL_INLINE struct anvil_gfd *anvil_gfd_slot(struct anvil_gfd *slots, uint32_t depth, int peer, uint32_t index)
{
	return slots + (uint64_t)peer * depth + (index & (depth - 1));
}

/* Whether a checking consumer must look at a source before the kernel goes on, and perhaps overwrites it. */
ANVIL_INLINE bool anvil_gfd_awaits_checksum(const struct anvil_dev_context *context, const struct anvil_gfd *gfd)
{
	bool has_source =
		(gfd->word[7] >> 8 & (ANVIL_GFD_PUT | ANVIL_GFD_INLINE)) == ANVIL_GFD_PUT && gfd->word[0] >> 7;
	return has_source && ANVIL_FIXED(context->flags) & ANVIL_CONTEXT_CHECK;
}

/*
 * Copies a descriptor to the peer's ring, once there is room. A wait that ends early leaves its slot empty for good,
 * and says so: the context has failed, and its consumer may then skip slots.
 */
ANVIL_INLINE int anvil_gfd_post(const struct anvil_gfd_rings *rings, int peer, const struct anvil_gfd *gfd,
				struct anvil_wait *wait)
{
	uint32_t depth = ANVIL_FIXED(rings->depth);
	uint32_t ticket = anvil_fetch_add32(ANVIL_FIXED(rings->produced) + peer, 1);
	uint64_t *slot = anvil_gfd_slot(ANVIL_FIXED(rings->slots), depth, peer, ticket)->word;
	/* A lane that has room must write at once: one without may be waiting for just that descriptor. */
	anvil_lanes active = anvil_active_lanes();
	int status = 0;
	for (bool pending = true; anvil_ballot(active, pending);) {
		if (!pending)
			continue;
		if (ticket - anvil_acquire32(ANVIL_FIXED(rings->consumed) + peer) < depth) {
			for (uint32_t i = 0; i < ANVIL_GFD_WORDS; i += 2)
				anvil_store_pair(slot + i, gfd->word[i], gfd->word[i + 1]);
			pending = false;
		} else {
			status = anvil_wait_step(wait);
			pending = !status;
		}
	}
	if (ANVIL_UNLIKELY(status))
		anvil_store32(&ANVIL_FIXED(wait->context->state)->abandoned, 1);
	/* A consumer that has looked marks the op's word, or clears it. The index tells if the slot is in use again. */
	if (ANVIL_UNLIKELY(anvil_gfd_awaits_checksum(wait->context, gfd)))
		while (!status && anvil_load64(slot + 7) == gfd->word[7] &&
		       !anvil_reached32(anvil_load32(ANVIL_FIXED(rings->consumed) + peer), ticket + 1))
			status = anvil_wait_step(wait);
	return status;
}

/* Reads a slot. Returns whether a whole descriptor is there. */
ANVIL_INLINE bool anvil_gfd_load(const struct anvil_gfd *slot, uint64_t word[ANVIL_GFD_USED_WORDS])
{
	uint64_t valid = ANVIL_GFD_VALID;
	for (uint32_t i = 0; i < ANVIL_GFD_USED_WORDS; i += 2) {
		struct anvil_data pair = anvil_load_pair(slot->word + i);
		word[i] = pair.low;
		word[i + 1] = pair.high;
		valid &= pair.low & pair.high;
	}
	return valid;
}

/* Before the consumer index passes it. */
ANVIL_INLINE void anvil_gfd_clear(struct anvil_gfd *slot)
{
	for (uint32_t i = 0; i < ANVIL_GFD_USED_WORDS; i += 2)
		anvil_store_pair(slot->word + i, 0, 0);
}

ANVIL_INLINE uint32_t anvil_gfd_op(const uint64_t word[ANVIL_GFD_USED_WORDS])
{
	return (uint32_t)ANVIL_BITS(word[7], 8, 16);
}

ANVIL_INLINE uint32_t anvil_gfd_version(const uint64_t word[ANVIL_GFD_USED_WORDS])
{
	return (uint32_t)ANVIL_BITS(word[0], 1, 4) & ~ANVIL_GFD_FROM_LIBRARY;
}

ANVIL_INLINE bool anvil_gfd_from_library(const uint64_t word[ANVIL_GFD_USED_WORDS])
{
	return ANVIL_BITS(word[0], 1, 4) & ANVIL_GFD_FROM_LIBRARY;
}

/* The fields as a put has them, whatever the op. */
ANVIL_INLINE struct anvil_request anvil_gfd_read_as_put(const uint64_t word[ANVIL_GFD_USED_WORDS])
{
	struct anvil_request request = anvil_bare_request(anvil_empty_action());
	request.bytes = word[0] >> 7;
	request.value = ANVIL_BITS(word[1], 8, 48) | word[2] >> 8 << 48;
	request.local_offset = word[1] >> 1;
	request.local = (const struct anvil_dev_window *)(word[2] >> 1);
	request.remote_offset = word[3] >> 1;
	request.remote = (const struct anvil_dev_window *)(word[4] >> 1);
	request.action.counter = (uint32_t)ANVIL_BITS(word[5], 1, 23);
	request.action.signal = ANVIL_BITS(word[5], 24, 24);
	request.action.operand = word[5] >> 48 | word[6] >> 8 << 16;
	request.action.flags = ((anvil_gfd_version(word) >= 2) & !(word[6] & 2)) ? ANVIL_ACTION_WEAK : 0;
	return request;
}

/* Returns false for an unknown version or op. Windows are not looked at. NCCL leaves unused fields undefined. */
ANVIL_INLINE bool anvil_gfd_decode(const uint64_t word[ANVIL_GFD_USED_WORDS], struct anvil_request *request)
{
	uint32_t version = anvil_gfd_version(word), op = anvil_gfd_op(word);
	bool get = op == ANVIL_GFD_GET, is_value = op & ANVIL_GFD_INLINE;
	struct anvil_request put = anvil_gfd_read_as_put(word);
	*request = anvil_bare_request(put.action);

	if (op & (ANVIL_GFD_PUT | ANVIL_GFD_GET) && (put.bytes || is_value)) {
		request->verb = get ? ANVIL_VERB_GET : is_value ? ANVIL_VERB_PUT_VALUE : ANVIL_VERB_PUT;
		request->bytes = put.bytes;
		request->value = put.value;
		request->local = get ? put.remote : is_value ? NULL : put.local;
		request->remote = get ? put.local : put.remote;
		request->local_offset = get ? put.remote_offset : put.local_offset;
		request->remote_offset = get ? put.local_offset : put.remote_offset;
	}
	request->action.flags |= (uint16_t)((op & ANVIL_GFD_SIGNAL_INC ? ANVIL_ACTION_INCREMENT : 0) |
					    (op & ANVIL_GFD_SIGNAL_ADD ? ANVIL_ACTION_ADD : 0) |
					    (op & ANVIL_GFD_SIGNAL_AT ? ANVIL_ACTION_AT_ADDRESS : 0) |
					    (op & ANVIL_GFD_COUNTER ? ANVIL_ACTION_COUNT : 0));
	if (op & ANVIL_GFD_SIGNAL_AT) {
		request->action.signal = put.local_offset;
		request->action.window = put.local;
	}

	uint32_t signal = op & (ANVIL_GFD_SIGNAL_INC | ANVIL_GFD_SIGNAL_ADD);
	bool known = get | (op == ANVIL_GFD_FLUSH) | ((signal != 0) & (op - signal == ANVIL_GFD_SIGNAL_AT)) |
		     (((op - signal) & ~(uint32_t)(ANVIL_GFD_INLINE | ANVIL_GFD_COUNTER)) == ANVIL_GFD_PUT);
	return known & (signal != (ANVIL_GFD_SIGNAL_INC | ANVIL_GFD_SIGNAL_ADD)) & (version - 1 < 2);
}

/* Waits for all that has been posted to one peer's ring. */
ANVIL_INLINE int anvil_gfd_drain(const struct anvil_gfd_rings *rings, int peer, struct anvil_wait *wait)
{
	anvil_note_waiting(wait->context);
	uint32_t goal = anvil_load32(ANVIL_FIXED(rings->produced) + peer);
	int status = 0;
	while (!status && !anvil_reached32(anvil_acquire32(ANVIL_FIXED(rings->consumed) + peer), goal))
		status = anvil_wait_step(wait);
	return status;
}

#endif
