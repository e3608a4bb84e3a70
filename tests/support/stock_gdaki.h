/*
 * Posts work requests as an unchanged NCCL kernel does: it looks at no error, leaves unused bytes as they were, and
 * waits for nothing but completions. It shares no code with the decoder. For the simulated GPU, include simulator.h
 * first.
 */
#ifndef ANVIL_TESTS_SUPPORT_STOCK_GDAKI_H
#define ANVIL_TESTS_SUPPORT_STOCK_GDAKI_H

#include <endian.h>

#include "anvil/device.h"
#include "devicelib/common/op.h"
#include "tests/support/check.h"

#ifdef ANVIL_SIMULATED_GPU
#define STOCK_WAIT SIM_UNTIL
#else
#define STOCK_WAIT CHECK_EVENTUALLY
#endif

#define STOCK_CHUNK_BYTES (1ULL << 30)
#define STOCK_MAX_REQUESTS 8

enum stock_flags {
	STOCK_SKIP_CREDIT = 1 << 0,
	/* As a thread that shares by block may seem to: `ready` comes before the request's words. */
	STOCK_UNRELEASED = 1 << 1,
	/* As a kernel seems to the CPU, which may get even the doorbell first. */
	STOCK_DOORBELL_FIRST = 1 << 2,
};

/* A request, and which of its bytes the kernel stores. */
struct stock_wqe {
	struct anvil_wqe wqe, written;
};

static inline void stock_field(struct stock_wqe *request, size_t offset, const void *value, size_t bytes)
{
	memcpy((char *)&request->wqe + offset, value, bytes);
	memset((char *)&request->written + offset, 0xFF, bytes);
}

static inline void stock_be32(struct stock_wqe *request, size_t offset, uint32_t value)
{
	stock_field(request, offset, &(uint32_t){htobe32(value)}, sizeof(value));
}

static inline void stock_be64(struct stock_wqe *request, size_t offset, uint64_t value)
{
	stock_field(request, offset, &(uint64_t){htobe64(value)}, sizeof(value));
}

static inline struct stock_wqe stock_bare_wqe(uint8_t opcode)
{
	struct stock_wqe request = {{{0}}, {{0}}};
	stock_be64(&request, 0, (uint64_t)opcode << 32);
	return request;
}

static inline struct stock_wqe stock_remote_wqe(uint8_t opcode, uint32_t key, uint64_t offset)
{
	struct stock_wqe request = stock_bare_wqe(opcode);
	stock_be64(&request, 16, offset);
	stock_field(&request, 24, &(uint64_t){key | 0xDEADULL << 32}, 8);
	return request;
}

static inline struct stock_wqe stock_add_wqe(uint32_t key, uint64_t offset, uint64_t operand)
{
	struct stock_wqe request = stock_remote_wqe(0x12, key, offset);
	stock_be64(&request, 32, operand);
	stock_be64(&request, 40, operand);
	stock_be64(&request, 48, 8ULL << 32);
	stock_be64(&request, 56, 0);
	return request;
}

static inline const struct anvil_gdaki_window *stock_window(const struct anvil_dev_window *window)
{
	return (const struct anvil_gdaki_window *)window - 1;
}

/* The part of a transfer that starts `done` bytes in. */
static inline struct stock_wqe stock_data_wqe(const struct anvil_request *request, int peer, uint64_t done)
{
	uint32_t bytes = (uint32_t)anvil_min64(request->bytes - done, STOCK_CHUNK_BYTES);
	if (!bytes && request->verb != ANVIL_VERB_PUT_VALUE)
		return stock_bare_wqe(0x00);
	struct stock_wqe wqe = stock_remote_wqe(request->verb == ANVIL_VERB_GET ? 0x10 : 0x08,
						anvil_load32(&stock_window(request->remote)->keys[peer]),
						request->remote_offset + done);
	if (request->verb == ANVIL_VERB_PUT_VALUE) {
		stock_be32(&wqe, 32, bytes | 0x80000000U);
		stock_field(&wqe, 36, &request->value, anvil_min64(bytes, sizeof(request->value)));
		return wqe;
	}
	stock_be32(&wqe, 32, bytes);
	stock_field(&wqe, 36, &(uint32_t){anvil_load32(&stock_window(request->local)->local_key)}, 4);
	stock_be64(&wqe, 40, request->local_offset + done);
	return wqe;
}

static inline void stock_raise(uint64_t *word, uint64_t value)
{
	uint64_t seen = anvil_load64(word);
	for (uint64_t before; seen < value && (before = anvil_cas64(word, seen, value)) != seen;)
		seen = before;
}

/* The entry's index must match too, as before sm_90; one that does not, where a later GPU would go on, fails. */
static inline bool stock_is_complete(struct anvil_qp *qp, uint64_t index)
{
	uint64_t polled = anvil_load64(&qp->polled);
	if (index < polled)
		return true;
	if (index >= polled + qp->cq_depth)
		return false;
	uint32_t entry = be32toh(anvil_load32(qp->cqes + (index & (qp->cq_depth - 1)) * 16 + 15));
	if ((entry & 1) != ((index & qp->cq_depth) != 0))
		return false;
	CHECK(entry >> 16 == (index & 0xFFFF) || index < anvil_load64(&qp->polled));
	stock_raise(&qp->polled, index + 1);
	return true;
}

static inline void stock_write_requests(struct anvil_qp *qp, uint64_t first, const struct stock_wqe *requests,
					size_t count)
{
	for (uint64_t index = first; index < first + count; index++) {
		struct stock_wqe request = requests[index - first];
		stock_field(&request, 1, &(uint16_t){htobe16((uint16_t)index)}, 2);
		for (size_t i = 0; i < ANVIL_WQE_WORDS; i++) {
			size_t place = index % 2 ? i : ANVIL_WQE_WORDS - 1 - i;
			uint64_t *word = &qp->slots[index & qp->mask].word[place], mask = request.written.word[place];
			if (mask)
				anvil_store64(word, request.wqe.word[place] | (anvil_load64(word) & ~mask));
			if (index % 16 == 5)
				anvil_relax();
		}
	}
}

/* Returns the index of the last. */
static inline uint64_t stock_post_requests(struct anvil_qp *qp, const struct stock_wqe *requests, size_t count,
					   unsigned flags)
{
	uint64_t first = anvil_fetch_add64(&qp->reserved, count), end = first + count;
	if (!(flags & STOCK_SKIP_CREDIT) && end > qp->depth)
		STOCK_WAIT(stock_is_complete(qp, end - 1 - qp->depth));
	if (!(flags & (STOCK_UNRELEASED | STOCK_DOORBELL_FIRST)))
		stock_write_requests(qp, first, requests, count);
	if (flags & STOCK_DOORBELL_FIRST) {
		stock_raise(qp->doorbell, end);
		stock_write_requests(qp, first, requests, count);
	}
	STOCK_WAIT(anvil_cas64(&qp->ready, first, end) == first);
	if (flags & STOCK_UNRELEASED)
		stock_write_requests(qp, first, requests, count);
	stock_raise(qp->doorbell, end);
	return end - 1;
}

/* An operation of ncclGin's. Its windows are given by their records, which lie behind their handles. */
static inline void stock_gdaki_post(const struct anvil_gdaki_view *view, int peer, struct anvil_request request,
				    unsigned flags)
{
	const struct anvil_action *action = &request.action;
	struct stock_wqe requests[STOCK_MAX_REQUESTS];
	size_t count = 0;
	for (uint64_t done = 0; request.verb != ANVIL_VERB_NONE && (!done || done < request.bytes);
	     done += STOCK_CHUNK_BYTES) {
		CHECK(count + 1 < STOCK_MAX_REQUESTS);
		requests[count++] = stock_data_wqe(&request, peer, done);
	}
	if (action->flags & ANVIL_ACTION_AT_ADDRESS)
		requests[count++] = stock_add_wqe(anvil_load32(&stock_window(action->window)->keys[peer]),
						  action->signal, anvil_operand(action));
	else if (anvil_signals(action))
		requests[count++] = stock_add_wqe(view->signals.keys[peer], 8 * (action->signal + view->signals.first),
						  anvil_operand(action));
	/* The flush after a get, which NCCL 2.30.7 posts later. */
	if (request.verb == ANVIL_VERB_GET)
		requests[count++] = stock_remote_wqe(0x23, 0, 8ULL << 32);
	if (!count)
		requests[count++] = stock_bare_wqe(0x00);
	uint64_t last = stock_post_requests(&view->queue_pairs[peer], requests, count, flags);
	if (!(action->flags & ANVIL_ACTION_COUNT))
		return;
	requests[0] = stock_bare_wqe(0x0F);
	stock_be64(&requests[0], 24, last << 32);
	requests[1] = stock_add_wqe(view->counters.keys[0], 8 * ((uint64_t)action->counter + view->counters.first), 1);
	stock_post_requests(&view->companions[peer], requests, 2, flags);
}

static inline void stock_gdaki_flush(const struct anvil_gdaki_view *view, int peer)
{
	uint64_t end = anvil_load64(&view->queue_pairs[peer].reserved);
	/* NCCL 2.30.4 would not go on to the next peer. */
	CHECK(end);
	STOCK_WAIT(stock_is_complete(&view->queue_pairs[peer], end - 1));
}

#endif
