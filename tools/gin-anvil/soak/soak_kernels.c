/*
 * The soak's kernel. In a round a caller sends a burst, learns by counter or flush that it may overwrite the source,
 * and does so at once; it checks the burst that it is sent as soon as a signal allows, and tells the sender. All ranks
 * draw the same rounds from the seed, so every byte and every value of a cell is known in advance.
 */
#define ANVIL_KERNEL_LINKS_ARCHIVE
#include "plugin/platform/kernel.h"

#include "devicelib/arch/arch.h"
#include "tools/gin-anvil/step.h"
#include "workers.h"

/* Compiled once, however many places call it. On AMD a call would need a stack of unknown size. */
#ifdef ANVIL_ARCH_AMDGCN
#define OUTLINED ANVIL_INLINE
#else
#define OUTLINED static __attribute__((noinline))
#endif

/* Wraps a cell every few rounds. */
#define LARGE_OPERAND 0x2545F4914F6CDD1DULL

enum round_kind {
	SIGNAL_AFTER_PUTS,
	SIGNAL_WITH_LAST_PUT,
	WEAK_SIGNAL_WITH_EACH, /* put i adds bit i */
	GETS,
	ROUND_KINDS,
};

enum call {
	CALL_PUT,
	CALL_BOUND_PUT,
	CALL_PUT_VALUE,
	CALL_GET,
};

struct caller {
	const struct soak_launch *launch;
	struct worker_group worker_group;
	uint32_t worker_group_index, index, member, members;
	uint32_t cohort; /* the wave or block, which makes its calls alike so that they share reservations */
	int rank, to, from;
	uint64_t window;
	struct ledger ledger;
	uint64_t operations;

	uint64_t round, draw;
	enum round_kind kind;
	bool by_address, counts;
	uint64_t operand;
};

struct transfer {
	enum call call;
	uint32_t path, bytes;
	uint32_t src, dst; /* in their slots */
	uint64_t slot;	   /* in a box */
	uint64_t key;
};

ANVIL_INLINE uint64_t mix(uint64_t a, uint64_t b)
{
	return pattern_word(0, pattern_word(0, a) ^ b) * 0xBF58476D1CE4E5B9ULL >> 16;
}

/* The thread stays here, so that no other finds a fault that merely follows from this one. The host ends the job. */
OUTLINED void fail(const struct caller *caller, enum finding finding, int peer, uint64_t offset, uint64_t found,
		   uint64_t expected)
{
	struct soak_report *report = caller->launch->report;
	if (!anvil_cas32(&caller->launch->tally->failing, 0, 1)) {
		anvil_store32(&report->worker_group, caller->worker_group_index);
		anvil_store32(&report->caller, caller->index);
		anvil_store32(&report->peer, (uint32_t)peer);
		anvil_store64(&report->round, caller->round);
		anvil_store64(&report->offset, offset);
		anvil_store64(&report->found, found);
		anvil_store64(&report->expected, expected);
		anvil_release(ANVIL_SCOPE_SYSTEM);
		anvil_store32(&report->finding, finding);
	}
	while (anvil_load32(&caller->launch->tally->failing))
		anvil_sleep_briefly();
}

ANVIL_INLINE void expect_success(const struct caller *caller, int status)
{
	if (status)
		fail(caller, FOUND_STATUS, caller->to, 0, (uint64_t)status, 0);
}

ANVIL_INLINE uint64_t shelf_key(int rank)
{
	return ((uint64_t)rank + 1) << 32;
}

/* Transfer `i` of this round, as the rank `sender` has it. */
ANVIL_INLINE struct transfer plan(const struct caller *caller, uint32_t i, int sender)
{
	const struct worker_group *worker_group = &caller->worker_group;
	uint64_t alike = mix(caller->draw, i), own = mix(alike, caller->index);
	struct transfer transfer = {caller->kind == GETS ? CALL_GET
				    : alike & 1		 ? CALL_BOUND_PUT
							 : CALL_PUT,
				    (uint32_t)(alike >> 8 & 0xFF) % WORKER_GROUP_PATHS,
				    1 + ((uint32_t)(own >> 16) % worker_group->max_bytes >> (own & 3) * (own >> 2 & 3)),
				    16,
				    16,
				    ((uint64_t)caller->index * worker_group->burst + i) *
					    (worker_group->max_bytes + SLOT_MARGIN),
				    caller->kind == GETS ? shelf_key(sender) : mix(own, (uint64_t)sender)};
	switch (worker_group->max_bytes == WORDS_ONLY ? 2 : alike >> 1 & 7) {
	case 0:
		transfer.dst += own >> 4 & 15;
		/* fall through */
	case 1:
		transfer.call = caller->kind == GETS ? CALL_GET : CALL_PUT_VALUE;
		transfer.bytes = 1 + (own >> 8 & 7);
		break;
	case 2:
	case 3:
		transfer.bytes = 4U << (own & 0xFF) % 3;
		break;
	case 4:
		transfer.src += own >> 4 & 15;
		transfer.dst += own >> 8 & 15;
		break;
	case 5:
		transfer.src = transfer.dst += own >> 4 & 15;
		break;
	default:
		break;
	}
	return transfer;
}

/* The 8 bytes of a source slot from `position` on. None is 0. */
ANVIL_INLINE uint64_t source_bytes(uint64_t key, uint32_t position)
{
	uint64_t odd = 0x0101010101010101ULL, low = pattern_word(0, key + position / 8) | odd;
	uint32_t shift = position % 8 * 8;
	return shift ? low >> shift | (pattern_word(0, key + position / 8 + 1) | odd) << (64 - shift) : low;
}

ANVIL_INLINE void store_word(const struct caller *caller, uint64_t offset, uint64_t value)
{
	struct anvil_data data = {value, 0};
	anvil_data_store(caller->window + offset, 8, data);
}

/* Writes the source and a word on each side, or wipes them. The last first, as an engine reads those last. */
OUTLINED void write_sources(const struct caller *caller, bool wipe)
{
	for (uint32_t i = caller->worker_group.burst; i--;) {
		struct transfer put = plan(caller, i, caller->rank);
		for (uint32_t at = (put.src / 8 - 1 + caller->member) * 8; at < put.src + put.bytes + 8;
		     at += 8 * caller->members)
			store_word(caller, caller->worker_group.outboxes + put.slot + at,
				   wipe ? 0 : source_bytes(put.key, at));
	}
}

ANVIL_INLINE uint64_t mask_below(uint32_t end, uint32_t word_at)
{
	return end <= word_at ? 0 : end - word_at >= 8 ? UINT64_MAX : (1ULL << 8 * (end - word_at)) - 1;
}

/* Checks transfer `i` and a word on each side, and wipes them. */
OUTLINED void check_arrival(const struct caller *caller, uint32_t i)
{
	bool get = caller->kind == GETS;
	int peer = get ? caller->to : caller->from;
	struct transfer transfer = plan(caller, i, peer);
	uint64_t slot = (get ? caller->worker_group.outboxes : caller->worker_group.inboxes) + transfer.slot;
	uint32_t end = transfer.dst + transfer.bytes;
	for (uint32_t at = (transfer.dst / 8 - 1 + caller->member) * 8; at < end + 8; at += 8 * caller->members) {
		uint64_t found = anvil_data_load(caller->window + slot + at, 8).low;
		uint64_t expected = source_bytes(transfer.key, at + transfer.src - transfer.dst) & mask_below(end, at) &
				    ~mask_below(transfer.dst, at);
		if (found != expected)
			fail(caller, get ? FOUND_WRONG_GET : FOUND_WRONG_PUT, peer, slot + at, found, expected);
		store_word(caller, slot + at, 0);
	}
}

/* Lanes that call together share a reservation. */
ANVIL_INLINE void line_up(void)
{
#ifndef ANVIL_ARCH_CPU /* whose lanes share nothing anyway */
	anvil_dev_group_sync(ANVIL_WAVE);
#endif
}

ANVIL_INLINE void post(struct caller *caller, const struct transfer *transfer, struct anvil_action action)
{
	const struct worker_group *worker_group = &caller->worker_group;
	const struct anvil_dev_context *context = worker_group->paths[transfer->path];
	const struct anvil_dev_window *window = caller->launch->window;
	uint64_t outbox = worker_group->outboxes + transfer->slot, inbox = worker_group->inboxes + transfer->slot;
	struct anvil_dev_binding binding;
	int peer = caller->to, status;
	line_up();
	switch (transfer->call) {
	case CALL_PUT:
		status = anvil_dev_put(context, worker_group->group, peer, window, inbox + transfer->dst, window,
				       outbox + transfer->src, transfer->bytes, action);
		break;
	case CALL_BOUND_PUT:
		anvil_dev_bind(&binding, context, peer, window, window);
		status = anvil_dev_bound_put(&binding, worker_group->group, inbox + transfer->dst,
					     outbox + transfer->src, transfer->bytes, action);
		break;
	case CALL_PUT_VALUE:
		status = anvil_dev_put_value(context, worker_group->group, peer, window, inbox + transfer->dst,
					     source_bytes(transfer->key, transfer->src), transfer->bytes, action);
		break;
	default:
		status = anvil_dev_get(context, worker_group->group, peer, window, outbox + transfer->dst, window,
				       worker_group->shelf + transfer->src, transfer->bytes);
	}
	expect_success(caller, status);
	caller->operations++;
}

OUTLINED void post_signal(struct caller *caller, int peer, struct anvil_action action)
{
	const struct anvil_dev_context *context =
		caller->worker_group.paths[(caller->draw >> 16 & 0xFF) % WORKER_GROUP_PATHS];
	line_up();
	expect_success(caller, anvil_dev_signal(context, caller->worker_group.group, peer, action));
	caller->operations++;
}

ANVIL_INLINE uint32_t signal_of(const struct caller *caller, uint32_t which)
{
	return caller->index * SIGNALS_PER_CALLER + which;
}

ANVIL_INLINE uint64_t cell_of(const struct caller *caller)
{
	return caller->worker_group.cells + 8 * (uint64_t)caller->index;
}

ANVIL_INLINE struct anvil_action announce(const struct caller *caller, uint64_t operand)
{
	if (caller->by_address)
		return anvil_signal_at(caller->launch->window, cell_of(caller), operand);
	uint32_t signal = signal_of(caller, SIGNAL_SENT);
	return operand == 1 ? anvil_signal_inc(signal) : anvil_signal_add(signal, operand);
}

ANVIL_INLINE void send_burst(struct caller *caller)
{
	for (uint32_t i = 0; i < caller->worker_group.burst; i++) {
		struct transfer transfer = plan(caller, i, caller->kind == GETS ? caller->to : caller->rank);
		struct anvil_action action = anvil_no_action();
		if (caller->kind == WEAK_SIGNAL_WITH_EACH)
			action = anvil_weak(announce(caller, 1ULL << i));
		else if (caller->kind == SIGNAL_WITH_LAST_PUT && i + 1 == caller->worker_group.burst)
			action = announce(caller, caller->operand);
		post(caller, &transfer, caller->counts ? anvil_counted(action, caller->index) : action);
	}
	if (caller->kind == SIGNAL_AFTER_PUTS)
		post_signal(caller, caller->to, announce(caller, caller->operand));
}

ANVIL_INLINE void audit_counter(const struct caller *caller)
{
	uint64_t counted = anvil_dev_counter_read(caller->worker_group.paths[0], caller->index);
	if (counted != caller->ledger.counted)
		fail(caller, FOUND_EXTRA_COUNT, caller->to, 0, counted, caller->ledger.counted);
}

OUTLINED void complete_burst(struct caller *caller)
{
	const struct anvil_dev_context *context = caller->worker_group.paths[0];
	enum anvil_group group = caller->worker_group.group;
	if (caller->counts) {
		caller->ledger.counted += caller->worker_group.burst;
		expect_success(caller, anvil_dev_counter_wait(context, group, caller->index, caller->ledger.counted));
	} else {
		int peer = caller->draw >> 8 & 1 ? caller->to : ANVIL_ALL_PEERS;
		expect_success(caller, anvil_dev_flush_for(context, group, peer, ANVIL_FOREVER));
	}
	if (caller->kind != GETS)
		write_sources(caller, true);
	audit_counter(caller);
}

/* Every thread polls for itself, so that it looks at its bytes as soon as the signal lets it. */
ANVIL_INLINE void receive_burst(struct caller *caller)
{
	const struct anvil_dev_context *context = caller->worker_group.paths[0];
	bool weak = caller->kind == WEAK_SIGNAL_WITH_EACH;
	uint64_t all = (1ULL << caller->worker_group.burst) - 1, total = weak ? all : caller->operand;
	uint64_t before = caller->ledger.sent[caller->by_address], since = anvil_clock();
	for (uint64_t done = 0; done != all;) {
		uint64_t cell = caller->by_address
					? anvil_dev_signal_read_at(context, caller->launch->window, cell_of(caller))
					: anvil_dev_signal_read(context, signal_of(caller, SIGNAL_SENT));
		uint64_t added = cell - before, arrived = weak ? added : added ? all : 0;
		if (weak ? added > all || done & ~added : added && added != total)
			fail(caller, FOUND_EXTRA_SIGNAL, caller->from, 0, cell, before + total);
		if (arrived == done && anvil_clock() - since > caller->launch->timeout)
			fail(caller, FOUND_LOST_SIGNAL, caller->from, 0, cell, before + total);
		if (arrived == done)
			anvil_sleep_briefly();
		for (uint32_t i = caller->worker_group.burst; arrived != done && i--;)
			if ((arrived & ~done) >> i & 1)
				check_arrival(caller, i);
		done = arrived;
	}
	caller->ledger.sent[caller->by_address] += total;
}

/* No caller sends again before its burst has been checked, so each cell has one right value. */
ANVIL_INLINE void acknowledge(struct caller *caller)
{
	const struct anvil_dev_context *context = caller->worker_group.paths[0];
	uint32_t signal = signal_of(caller, SIGNAL_CHECKED);
	struct anvil_action action = anvil_signal_add(signal, LARGE_OPERAND);
	post_signal(caller, caller->from, anvil_released(action, ANVIL_SCOPE_THREAD, ANVIL_SCOPE_SYSTEM));
	caller->ledger.checked += LARGE_OPERAND;
	int status = anvil_dev_signal_wait_for(context, caller->worker_group.group, signal, caller->ledger.checked,
					       caller->launch->timeout);
	expect_success(caller, status == ANVIL_DEV_TIMED_OUT ? 0 : status);
	uint64_t cell = anvil_dev_signal_read(context, signal);
	if (cell != caller->ledger.checked)
		fail(caller, status ? FOUND_LOST_SIGNAL : FOUND_EXTRA_SIGNAL, caller->to, 0, cell,
		     caller->ledger.checked);
}

ANVIL_INLINE void play_round(struct caller *caller)
{
	uint64_t draw = caller->draw = mix(mix(caller->launch->seed, caller->round), caller->cohort);
	bool plain = caller->worker_group.max_bytes == WORDS_ONLY;
	caller->kind = (enum round_kind)(plain ? draw % 2 : draw % ROUND_KINDS);
	caller->by_address = !(draw >> 2 & 3);
	caller->counts = draw >> 4 & 1 && caller->kind != GETS && !plain;
	caller->operand = draw >> 5 & 1 ? LARGE_OPERAND : 1;
	/* Whichever wait comes second has had time to spare, and would miss an event that came early. */
	bool completes_first = draw >> 6 & 1 || caller->kind == GETS;

	if (caller->kind != GETS)
		write_sources(caller, false);
	send_burst(caller);
	if (completes_first)
		complete_burst(caller);
	if (caller->kind == GETS) {
		for (uint32_t i = caller->worker_group.burst; i--;)
			check_arrival(caller, i);
		/* Another member's part of the next source may lie where this one wipes. */
		anvil_dev_group_sync(caller->worker_group.group);
		return;
	}
	receive_burst(caller);
	if (!completes_first)
		complete_burst(caller);
	acknowledge(caller);
}

ANVIL_INLINE void introduce(struct caller *caller, const struct soak_launch *launch)
{
	uint32_t block = anvil_dev_block_index(), block_size = anvil_dev_group_size(ANVIL_BLOCK);
	uint32_t thread = anvil_dev_group_rank(ANVIL_BLOCK);
	caller->launch = launch;
	caller->worker_group_index = block / launch->blocks_per_worker_group;
	caller->worker_group = launch->worker_groups[caller->worker_group_index];
	enum anvil_group group = caller->worker_group.group;
	caller->member = anvil_dev_group_rank(group);
	caller->members = anvil_dev_group_size(group);
	caller->index = (block % launch->blocks_per_worker_group * block_size + thread) / caller->members;
	caller->cohort = (block * block_size + thread) / (group == ANVIL_BLOCK ? block_size : anvil_wave_size());
	caller->window = (uint64_t)anvil_dev_local_pointer(launch->window, 0);

	/* Each launch has other peers; one time in eight, the rank itself. */
	int nranks = anvil_dev_nranks(caller->worker_group.paths[0]);
	uint32_t turn = launch->number + block;
	int shift = turn % 8 && nranks > 1 ? 1 + (int)(mix(turn, 0) & 0xFFFF) % (nranks - 1) : 0;
	caller->rank = anvil_dev_rank(caller->worker_group.paths[0]);
	caller->to = (caller->rank + shift) % nranks;
	caller->from = (caller->rank + nranks - shift) % nranks;
}

ANVIL_INLINE void stock_shelf(const struct caller *caller)
{
	for (uint32_t at = 8 * caller->member; !caller->index && at < caller->worker_group.max_bytes + SLOT_MARGIN;
	     at += 8 * caller->members)
		store_word(caller, caller->worker_group.shelf + at, source_bytes(shelf_key(caller->rank), at));
}

ANVIL_INLINE void audit_cells(const struct caller *caller)
{
	const struct anvil_dev_context *context = caller->worker_group.paths[0];
	const struct ledger *ledger = &caller->ledger;
	uint64_t found = anvil_dev_signal_read(context, signal_of(caller, SIGNAL_SENT)) +
			 anvil_dev_signal_read(context, signal_of(caller, SIGNAL_CHECKED)) +
			 anvil_dev_signal_read_at(context, caller->launch->window, cell_of(caller));
	uint64_t expected = ledger->sent[0] + ledger->sent[1] + ledger->checked;
	if (found != expected)
		fail(caller, FOUND_EXTRA_SIGNAL, caller->from, 0, found, expected);
	audit_counter(caller);
}

/* A launch of no rounds must come first, and all ranks must have ended one before any starts the next. */
ANVIL_KERNEL(run_soak, SOAK_THREADS, struct soak_launch, launch)
{
	struct caller caller = {0};
	introduce(&caller, launch);
	struct ledger *ledger = (struct ledger *)(caller.window + caller.worker_group.ledgers) + caller.index;
	caller.ledger = *ledger;
	if (!launch->rounds) {
		stock_shelf(&caller);
		audit_cells(&caller);
	}
	uint64_t end = (launch->first_round + launch->rounds) * caller.worker_group.pace;
	for (caller.round = launch->first_round * caller.worker_group.pace; caller.round < end; caller.round++)
		play_round(&caller);

	anvil_dev_group_sync(caller.worker_group.group);
	if (!caller.member) {
		*ledger = caller.ledger;
		anvil_add64(&launch->tally->operations, caller.operations);
	}
	anvil_dev_group_sync(ANVIL_BLOCK);
	if (!anvil_dev_group_rank(ANVIL_BLOCK))
		anvil_store32(&launch->report->finished[anvil_dev_block_index()], launch->number);
}

ANVIL_IMAGE(soak_image, soak_kernels, ANVIL_ENTRY(run_soak))
