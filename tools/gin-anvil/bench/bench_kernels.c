/*
 * Round trips and streams of puts, through the device library and by hand. Hand-written code has the fences that a
 * peer on another GPU needs, and checks nothing; arch/ gives it single instructions only.
 */
#define ANVIL_KERNEL_LINKS_ARCHIVE
#include "plugin/platform/kernel.h"

#include "devicelib/common/resolve.h"
#include "load.h"

#define HAND_LOADS_IN_FLIGHT 8

/* What is worked out before a loop. */
struct addresses {
	uint64_t src, dst;
	uint64_t *my_cell, *peer_cell;
	struct anvil_dev_binding binding;
};

struct outcome {
	uint64_t nanoseconds, arrivals;
	int status;
};

ANVIL_INLINE bool by_hand(enum method method)
{
	return method >= HAND_SMALL;
}

ANVIL_INLINE struct addresses find_addresses(const struct load_launch *load, enum method method)
{
	struct addresses at = {0, 0, NULL, NULL, {NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, NULL, NULL, 0, NULL, 0}};
	if (method == PUT_BOUND || method == PUT_BOUND_ANY)
		anvil_dev_bind(&at.binding, load->context, load->peer, load->window, load->window);
	if (!by_hand(method))
		return at;
	at.src = (uint64_t)anvil_dev_local_pointer(load->window, load->src);
	at.dst = (uint64_t)anvil_dev_peer_pointer(load->context, anvil_dev_local_pointer(load->window, load->dst),
						  load->bytes, load->peer);
	at.my_cell = anvil_dev_signal_pointer(load->context, HAND_SIGNAL);
	at.peer_cell = (uint64_t *)anvil_peer_view_of(load->context, load->peer).signals + HAND_SIGNAL;
	return at;
}

/* `width` is a constant that divides `bytes`. */
ANVIL_INLINE void hand_copy(uint64_t dst, uint64_t src, uint32_t bytes, uint32_t width, uint32_t member,
			    uint32_t threads)
{
#ifdef ANVIL_ARCH_CPU
	uint32_t share = bytes / width / threads * width;
	memcpy((char *)dst + member * share, (const char *)src + member * share, share);
#else
	uint32_t stride = width * threads;
	for (uint32_t at = width * member; at < bytes; at += HAND_LOADS_IN_FLIGHT * stride) {
		struct anvil_data data[HAND_LOADS_IN_FLIGHT];
#pragma unroll
		for (uint32_t i = 0; i < HAND_LOADS_IN_FLIGHT; i++)
			if (at + i * stride < bytes)
				data[i] = anvil_data_load(src + at + i * stride, width);
#pragma unroll
		for (uint32_t i = 0; i < HAND_LOADS_IN_FLIGHT; i++)
			if (at + i * stride < bytes)
				anvil_data_store(dst + at + i * stride, width, data[i]);
	}
#endif
}

ANVIL_INLINE void hand_copy_by_grid(const struct load_launch *load, uint64_t dst, uint64_t src)
{
	uint32_t member = anvil_block_index() * anvil_block_size() + anvil_thread_index();
	if (load->bytes >= 16)
		hand_copy(dst, src, (uint32_t)load->bytes, 16, member, load->blocks * anvil_block_size());
	else if (!member)
		hand_copy(dst, src, 8, 8, 0, 1);
}

ANVIL_INLINE void hand_signal(const struct addresses *at, enum anvil_group group)
{
	anvil_dev_group_sync(group);
	if (anvil_dev_group_rank(group))
		return;
	anvil_release(ANVIL_SCOPE_SYSTEM);
	anvil_add64(at->peer_cell, 1);
}

ANVIL_INLINE int await(const struct load_launch *load, enum method method, enum anvil_group group,
		       const struct addresses *at, uint64_t goal)
{
	if (!by_hand(method))
		return anvil_dev_signal_wait(load->context, group, LIBRARY_SIGNAL, goal);
	if (!anvil_dev_group_rank(group))
		while (anvil_acquire64(at->my_cell) < goal)
			anvil_relax();
	anvil_dev_group_sync(group);
	return 0;
}

ANVIL_INLINE void report(const struct load_launch *load, struct outcome out)
{
	if (anvil_block_index() || anvil_thread_index())
		return;
	anvil_store64(&load->mailbox->nanoseconds, out.nanoseconds);
	anvil_store64(&load->mailbox->arrivals, out.arrivals);
	anvil_store64(&load->mailbox->found, (uint64_t)out.status);
}

ANVIL_INLINE int send_with_signal(const struct load_launch *load, enum method method, enum anvil_group group,
				  const struct addresses *at, uint64_t to, uint64_t from)
{
	struct anvil_action signal = anvil_signal_inc(LIBRARY_SIGNAL);
	struct anvil_data word = {pattern_word(load->pattern, load->first_word + from / 8), 0};
	if (method == PUT_VALUE)
		return anvil_dev_put_value(load->context, group, load->peer, load->window, load->dst + to, word.low, 8,
					   signal);
	if (method == PUT_BOUND || method == PUT_BOUND_ANY)
		return anvil_dev_bound_put(&at->binding, group, load->dst + to, load->src + from,
					   method == PUT_BOUND ? 8 : load->bytes, signal);
	if (!by_hand(method))
		return anvil_dev_put(load->context, group, load->peer, load->window, load->dst + to, load->window,
				     load->src + from, method == PUT_SMALL ? 8 : load->bytes, signal);
	if (method == HAND_SMALL)
		anvil_data_store(at->dst + to, 8, word);
	else
		hand_copy_by_grid(load, at->dst + to, at->src + from);
	hand_signal(at, group);
	return 0;
}

/* Of no fixed length. NVIDIA's nanoseconds advance in steps of 32 or of 1024, so its cycles stand in for them. */
ANVIL_INLINE uint64_t ticks(void)
{
#ifdef ANVIL_ARCH_NVPTX
	uint64_t cycles;
	__asm__ volatile("mov.u64 %0, %%clock64;" : "=l"(cycles));
	return cycles;
#else
	return anvil_clock();
#endif
}

/* The inner loop reads no clock. It runs once for all trips, or once for each if they get stamps. */
ANVIL_INLINE struct outcome make_trips(const struct load_launch *load, enum method method, enum anvil_group group)
{
	struct addresses at = find_addresses(load, method);
	struct outcome out = {0, load->arrivals, 0};
	ANVIL_ROLLED
	for (int timed = 0; timed < 2; timed++) {
		uint32_t rounds = timed ? load->rounds : load->warm_up_rounds;
		uint64_t shift = timed ? 0 : WARM_UP_SHIFT, start = anvil_clock();
		for (uint32_t round = 0;;) {
			if (load->stamps && !anvil_block_index() && !anvil_thread_index())
				load->stamps[round] = ticks();
			if (round == rounds || out.status)
				break;
			for (uint32_t end = load->stamps ? round + 1 : rounds; round < end && !out.status; round++) {
				uint64_t offset = (round & load->slot_mask) * load->bytes;
				out.arrivals += method == HAND_BY_GRID ? load->blocks : 1;
				if (!load->leads)
					out.status |= await(load, method, group, &at, out.arrivals);
				out.status |= send_with_signal(load, method, group, &at, offset, offset + shift);
				if (load->leads)
					out.status |= await(load, method, group, &at, out.arrivals);
			}
		}
		out.nanoseconds = anvil_clock() - start;
	}
	return out;
}

/* One block; of one thread, unless the method is a block's. */
ANVIL_KERNEL(round_trips, TRIP_THREADS, struct load_launch, argument)
{
	const struct load_launch copy = *argument, *load = &copy;
	struct outcome out;
	if (load->method == PUT_SMALL)
		out = make_trips(load, PUT_SMALL, ANVIL_THREAD);
	else if (load->method == PUT_BOUND)
		out = make_trips(load, PUT_BOUND, ANVIL_THREAD);
	else if (load->method == PUT_BOUND_ANY)
		out = make_trips(load, PUT_BOUND_ANY, ANVIL_THREAD);
	else if (load->method == PUT_VALUE)
		out = make_trips(load, PUT_VALUE, ANVIL_THREAD);
	else if (load->method == PUT_BY_THREAD)
		out = make_trips(load, PUT_BY_THREAD, ANVIL_THREAD);
	else if (load->method == PUT_BY_BLOCK)
		out = make_trips(load, PUT_BY_BLOCK, ANVIL_BLOCK);
	else
		out = make_trips(load, HAND_SMALL, ANVIL_THREAD);
	report(load, out);
}

ANVIL_KERNEL(trips_by_grid, STREAM_THREADS, struct load_launch, argument)
{
	const struct load_launch copy = *argument, *load = &copy;
	report(load, make_trips(load, HAND_BY_GRID, ANVIL_BLOCK));
}

/* A put that fails makes the context's error sticky, which the signal at the end of the stream returns. */
ANVIL_INLINE void send_rounds(const struct load_launch *load, enum method method, uint64_t bytes,
			      const struct addresses *at, uint32_t rounds, uint64_t shift)
{
	bool shared = method == PUT_BY_BLOCK || method == HAND_BY_GRID;
	uint32_t callers = shared ? 1 : anvil_block_size(), slot = shared ? 0 : anvil_thread_index();
	for (uint32_t round = 0; round < rounds; round++, slot += callers) {
		uint64_t to = (slot & load->slot_mask) * bytes, from = to + shift;
		if (method == HAND_SMALL)
			hand_copy(at->dst + to, at->src + from, (uint32_t)bytes, bytes == 8 ? 8 : 16, 0, 1);
		else if (method == HAND_BY_GRID)
			hand_copy_by_grid(load, at->dst + to, at->src + from);
		else if (method == PUT_BOUND)
			anvil_dev_bound_put(&at->binding, ANVIL_THREAD, load->dst + to, load->src + from, bytes,
					    anvil_no_action());
		else
			anvil_dev_put(load->context, shared ? ANVIL_BLOCK : ANVIL_THREAD, load->peer, load->window,
				      load->dst + to, load->window, load->src + from, bytes, anvil_no_action());
	}
}

ANVIL_INLINE void send_small(const struct load_launch *load, enum method method, const struct addresses *at,
			     uint32_t rounds, uint64_t shift)
{
	if (load->bytes == 8)
		send_rounds(load, method, 8, at, rounds, shift);
	else if (load->bytes == 16 || method == PUT_BOUND)
		send_rounds(load, method, 16, at, rounds, shift);
	else if (load->bytes == 32)
		send_rounds(load, method, 32, at, rounds, shift);
	else if (load->bytes == 64)
		send_rounds(load, method, 64, at, rounds, shift);
	else
		send_rounds(load, method, 128, at, rounds, shift);
}

/* When the leader returns, the puts of both ranks have arrived. */
ANVIL_INLINE int meet(const struct load_launch *load, enum method method, const struct addresses *at, uint64_t goal)
{
	int status = load->leads ? 0 : await(load, method, ANVIL_BLOCK, at, goal);
	if (by_hand(method))
		hand_signal(at, ANVIL_BLOCK);
	else
		status |= anvil_dev_signal(load->context, ANVIL_BLOCK, load->peer, anvil_signal_inc(LIBRARY_SIGNAL));
	return load->leads ? status | await(load, method, ANVIL_BLOCK, at, goal) : status;
}

/* `kind` is a constant: the method for small puts of this kernel. */
ANVIL_INLINE void make_stream(const struct load_launch *load, enum method kind)
{
	struct addresses at = find_addresses(load, kind);
	struct outcome out = {0, load->arrivals, 0};
	ANVIL_ROLLED
	for (int timed = 0; timed < 2; timed++) {
		uint32_t rounds = timed ? load->rounds : load->warm_up_rounds;
		uint64_t shift = timed ? 0 : WARM_UP_SHIFT, start = anvil_clock();
		ANVIL_KEEP(shift);
		if (load->method == kind || kind == PUT_BOUND)
			send_small(load, kind, &at, rounds, shift);
		else if (by_hand(kind))
			send_rounds(load, HAND_BY_GRID, load->bytes, &at, rounds, shift);
		else if (load->method == PUT_BY_THREAD)
			send_rounds(load, PUT_BY_THREAD, load->bytes, &at, rounds, shift);
		else
			send_rounds(load, PUT_BY_BLOCK, load->bytes, &at, rounds, shift);
		out.arrivals += load->blocks;
		out.status |= meet(load, kind, &at, out.arrivals);
		out.nanoseconds = anvil_clock() - start;
	}
	report(load, out);
}

ANVIL_KERNEL(stream_of_puts, STREAM_THREADS, struct load_launch, argument)
{
	const struct load_launch copy = *argument, *load = &copy;
	make_stream(load, PUT_SMALL);
}

ANVIL_KERNEL(stream_of_bound_puts, STREAM_THREADS, struct load_launch, argument)
{
	const struct load_launch copy = *argument, *load = &copy;
	make_stream(load, PUT_BOUND);
}

ANVIL_KERNEL(stream_by_hand, STREAM_THREADS, struct load_launch, argument)
{
	const struct load_launch copy = *argument, *load = &copy;
	make_stream(load, HAND_SMALL);
}

ANVIL_IMAGE(bench_image, bench_kernels, ANVIL_ENTRY(round_trips), ANVIL_ENTRY(trips_by_grid),
	    ANVIL_ENTRY(stream_of_puts), ANVIL_ENTRY(stream_of_bound_puts), ANVIL_ENTRY(stream_by_hand))
