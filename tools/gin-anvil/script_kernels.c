/* The kernel that runs scripts: see step.h. */
#define ANVIL_KERNEL_LINKS_ARCHIVE
#include "plugin/platform/kernel.h"

#include "devicelib/arch/arch.h"
#include "step.h"

#define BRIEF_WAIT_NS 200000
/* An item up to this size is filled or checked by one thread. */
#define SOLO_ITEM_BYTES 64

struct place {
	const struct script_launch *launch;
	uint32_t step, item;
};

ANVIL_INLINE void expect(struct place at, uint64_t offset, uint64_t found, uint64_t expected)
{
	if (found == expected || anvil_fetch_add32(at.launch->failing, 1))
		return;
	struct mailbox *mailbox = at.launch->mailbox;
	anvil_store32(&mailbox->item, at.item);
	anvil_store64(&mailbox->offset, offset);
	anvil_store64(&mailbox->found, found);
	anvil_store64(&mailbox->expected, expected);
	anvil_store32(&mailbox->failed, at.step + 1);
}

ANVIL_INLINE uint64_t address_of(const struct script_launch *launch, uint64_t offset)
{
	return (uint64_t)anvil_dev_local_pointer(launch->window, launch->base + offset);
}

ANVIL_INLINE uint64_t item_source(const struct step *step, uint32_t item)
{
	return step->src + item * step->stride + (step->skewed ? item / 16 : 0);
}

/* A range of the window, and the place in a pattern that it should hold. */
struct span {
	uint64_t offset, bytes, pattern, position;
};

ANVIL_INLINE void visit_unit(struct place at, bool fill, uint64_t window, uint64_t offset, uint32_t width,
			     uint64_t value)
{
	struct anvil_data data = {value, 0};
	if (fill)
		anvil_data_store(window + offset, width, data);
	else
		expect(at, offset, anvil_data_load(window + offset, width).low, value);
}

/* From the end, which a copy that is still running has not reached. */
ANVIL_INLINE void visit(struct place at, bool fill, struct span span, uint32_t member, uint32_t sharers)
{
	uint64_t window = address_of(at.launch, 0);
	uint64_t words = (span.offset | span.position) % 8 ? 0 : span.bytes / 8;
	for (uint64_t i = member; i < span.bytes - 8 * words; i += sharers) {
		uint64_t byte = span.bytes - 1 - i, position = span.position + byte;
		visit_unit(at, fill, window, span.offset + byte, 1,
			   pattern_word(span.pattern, position / 8) >> position % 8 * 8 & 0xFF);
	}
	uint64_t share = (words + sharers - 1) / sharers;
	for (uint64_t i = 0; i < share; i++) {
#ifdef ANVIL_ARCH_CPU /* CPU threads slow each other down if they share cache lines */
		uint64_t word = words - 1 - (member * share + i);
#else
		uint64_t word = words - 1 - (i * sharers + member);
#endif
		if (word < words)
			visit_unit(at, fill, window, span.offset + 8 * word, 8,
				   pattern_word(span.pattern, span.position / 8 + word));
	}
}

ANVIL_INLINE void visit_items(struct place at, const struct step *step)
{
	uint32_t block_size = anvil_dev_group_size(ANVIL_BLOCK), threads = at.launch->blocks * block_size;
	uint32_t thread = anvil_dev_block_index() * block_size + anvil_dev_group_rank(ANVIL_BLOCK);
	uint32_t sharers = step->bytes <= SOLO_ITEM_BYTES ? 1 : threads;
	bool fill = step->op == STEP_FILL;
	for (at.item = thread / sharers; at.item < step->count; at.item += threads / sharers) {
		uint64_t start = step->dst + at.item * step->stride, end = start + step->bytes;
		struct span item = {start, step->bytes, step->value, fill ? start : item_source(step, at.item)};
		struct span gap = {end, step->stride - step->bytes, step->background, end};
		visit(at, fill, item, thread % sharers, sharers);
		if (step->background)
			visit(at, false, gap, thread % sharers, sharers);
	}
}

ANVIL_INLINE uint64_t load_unaligned(uint64_t address)
{
	uint64_t value = 0;
	for (uint32_t i = 0; i < 8; i++)
		value |= anvil_data_load(address + i, 1).low << 8 * i;
	return value;
}

ANVIL_INLINE int store_to_peer(const struct script_launch *launch, const struct step *step)
{
	uint64_t there = (uint64_t)anvil_dev_peer_pointer(step->context, (void *)address_of(launch, step->dst),
							  step->bytes, step->peer);
	for (uint64_t i = 0; there && i < step->bytes; i++)
		anvil_data_store(there + i, 1, anvil_data_load(address_of(launch, step->src + i), 1));
	return there ? 0 : ANVIL_DEV_UNMAPPED;
}

ANVIL_INLINE int call(const struct script_launch *launch, const struct step *step, uint32_t item)
{
	const struct anvil_dev_context *context = step->context;
	const struct anvil_dev_window *window = launch->window;
	enum anvil_group group = (enum anvil_group)step->group;
	uint64_t dst = launch->base + step->dst + item * step->stride, src = launch->base + item_source(step, item);
	struct anvil_dev_binding binding;
	switch (step->op) {
	case STEP_PUT:
		return anvil_dev_put(context, group, step->peer, window, dst, window, src, step->bytes, step->action);
	case STEP_BOUND_PUT:
		anvil_dev_bind(&binding, context, step->peer, window, window);
		return anvil_dev_bound_put(&binding, group, dst, src, step->bytes, step->action);
	case STEP_PUT_VALUE:
		return anvil_dev_put_value(context, group, step->peer, window, dst,
					   load_unaligned(address_of(launch, item_source(step, item))),
					   (uint32_t)step->bytes, step->action);
	case STEP_GET:
		return anvil_dev_get(context, group, step->peer, window, dst, window, src, step->bytes);
	case STEP_SIGNAL:
		return anvil_dev_signal(context, group, step->peer, step->action);
	case STEP_FLUSH:
		return anvil_dev_flush(context, group);
	case STEP_FLUSH_PEER:
		return anvil_dev_flush_for(context, group, step->peer, INT64_MAX);
	case STEP_BARRIER:
		return anvil_dev_barrier(context, group, step->index);
	case STEP_SIGNAL_WAIT:
		return anvil_dev_signal_wait(context, group, step->index, step->value);
	case STEP_SIGNAL_WAIT_BRIEFLY:
		return anvil_dev_signal_wait_for(context, group, step->index, step->value, BRIEF_WAIT_NS);
	case STEP_SIGNAL_WAIT_AT:
		return anvil_dev_signal_wait_at(context, group, window, dst, step->value);
	case STEP_COUNTER_WAIT:
		return anvil_dev_counter_wait(context, group, step->index, step->value);
	case STEP_SIGNAL_RESET:
		return anvil_dev_signal_reset(context, step->index + item);
	case STEP_SIGNAL_RESET_AT:
		return anvil_dev_signal_reset_at(context, window, dst);
	case STEP_COUNTER_RESET:
		return anvil_dev_counter_reset(context, step->index + item);
	case STEP_WATCH_ABORT:
		anvil_dev_watch_abort(context, &launch->mailbox->abort);
		return 0;
	case STEP_PEER_STORE:
		return store_to_peer(launch, step);
	default:
		return anvil_dev_error(context);
	}
}

ANVIL_INLINE uint64_t ask(const struct script_launch *launch, const struct step *step)
{
	const struct anvil_dev_context *context = step->context;
	switch (step->op) {
	case STEP_SIGNAL_READ:
		return anvil_dev_signal_read(context, step->index);
	case STEP_SIGNAL_READ_AT:
		return anvil_dev_signal_read_at(context, launch->window, launch->base + step->dst);
	case STEP_COUNTER_READ:
		return anvil_dev_counter_read(context, step->index);
	case STEP_SIGNAL_POINTER:
		return anvil_load64(anvil_dev_signal_pointer(context, step->index));
	case STEP_COUNTER_POINTER:
		return anvil_load64(anvil_dev_counter_pointer(context, step->index));
	case STEP_RANK:
		return (uint64_t)anvil_dev_rank(context);
	case STEP_NRANKS:
		return (uint64_t)anvil_dev_nranks(context);
	default:
		return (uint64_t)anvil_dev_context_of(context, step->index);
	}
}

ANVIL_INLINE void call_items(struct place at, const struct step *step)
{
	uint32_t size = anvil_dev_group_size((enum anvil_group)step->group);
	uint32_t groups = anvil_dev_group_size(ANVIL_BLOCK) / size, caller = anvil_dev_group_rank(ANVIL_BLOCK) / size;
	uint32_t callers = step->callers < groups ? step->callers : groups;
	if (step->last_caller)
		caller = groups - 1 - caller;
	for (at.item = caller; caller < callers && at.item < step->count; at.item += callers) {
		if (step->op >= STEP_SIGNAL_READ)
			expect(at, 0, ask(at.launch, step), step->value);
		else
			expect(at, 0, (uint64_t)call(at.launch, step, at.item), step->status);
	}
}

/* Steps that make calls need a grid of one block, or to be harmless when every block repeats them. */
ANVIL_KERNEL(run_script, SCRIPT_THREADS, struct script_launch, launch)
{
	for (uint32_t i = 0; i < launch->count; i++) {
		struct place at = {launch, i, 0};
		struct step step = launch->steps[i];
		if (!step.follows)
			anvil_dev_group_sync(ANVIL_BLOCK);
		/* Not before a check, which should come as soon after its signal as it can. */
		if (step.op != STEP_CHECK && !anvil_dev_group_rank(ANVIL_BLOCK))
			anvil_store32(&launch->mailbox->progress, i + 1);
		if (step.op <= STEP_CHECK)
			visit_items(at, &step);
		else
			call_items(at, &step);
	}
}

ANVIL_IMAGE(script_image, script_kernels, ANVIL_ENTRY(run_script))
