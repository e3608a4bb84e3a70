#include "traffic.h"

#include <stdlib.h>

#include "tests/support/random.h"

#define WORD sizeof(uint64_t)

struct sender {
	const struct traffic *traffic;
	struct world_rank *self;
	uint64_t random;
	uint32_t id;
	uint64_t counted;
	/* Its slice of the windows: a signal word, then `size` bytes at `start`. */
	uint64_t start, size;
	uint8_t *expected;
};

static uint64_t roll(struct sender *sender, uint64_t sides)
{
	return test_random_below(&sender->random, sides);
}

/* All orders of magnitude are about as likely, and so are aligned and ragged sizes. */
static uint64_t roll_size(struct sender *sender, uint64_t most)
{
	uint64_t size = roll(sender, (most >> roll(sender, 64 - __builtin_clzll(most | 1))) + 1);
	return roll(sender, 2) ? size : size & ~(uint64_t)15;
}

static void post(const struct sender *sender, int peer, struct anvil_request it)
{
	const struct anvil_dev_context *context = &sender->self->context;
	if (sender->traffic->post)
		sender->traffic->post(sender->self, peer, it);
	else if (it.verb == ANVIL_VERB_PUT)
		CHECK_OK(anvil_dev_put(context, ANVIL_THREAD, peer, it.remote, it.remote_offset, it.local,
				       it.local_offset, it.bytes, it.action));
	else if (it.verb == ANVIL_VERB_PUT_VALUE)
		CHECK_OK(anvil_dev_put_value(context, ANVIL_THREAD, peer, it.remote, it.remote_offset, it.value,
					     (uint32_t)it.bytes, it.action));
	else if (it.verb == ANVIL_VERB_GET)
		CHECK_OK(anvil_dev_get(context, ANVIL_THREAD, peer, it.local, it.local_offset, it.remote,
				       it.remote_offset, it.bytes));
	else
		CHECK_OK(anvil_dev_signal(context, ANVIL_THREAD, peer, it.action));
}

static void flush(const struct sender *sender, int peer, bool all)
{
	if (sender->traffic->flush)
		sender->traffic->flush(sender->self, peer);
	else
		CHECK_OK(anvil_dev_flush_for(&sender->self->context, ANVIL_THREAD, all ? ANVIL_ALL_PEERS : peer,
					     ANVIL_FOREVER));
}

static void put_piece(struct sender *sender, int peer, uint64_t *at, struct anvil_action action)
{
	struct world_rank *self = sender->self;
	uint64_t room = sender->size - *at, bytes = roll_size(sender, room);
	if (room >= WORD && !roll(sender, 4)) {
		uint64_t value = test_random(&sender->random);
		bytes = roll(sender, 2) ? WORD : 1 + roll(sender, WORD);
		memcpy(sender->expected + *at, &value, bytes);
		post(sender, peer,
		     (struct anvil_request){ANVIL_VERB_PUT_VALUE, NULL, self->in_window, 0, sender->start + *at, bytes,
					    value, action});
	} else {
		uint64_t from = sender->start + (roll(sender, 4) ? *at : roll(sender, sender->size - bytes + 1));
		memcpy(sender->expected + *at, self->out + from, bytes);
		post(sender, peer,
		     (struct anvil_request){ANVIL_VERB_PUT, self->out_window, self->in_window, from,
					    sender->start + *at, bytes, 0, action});
	}
	*at += bytes;
}

static struct anvil_action maybe_counted(struct sender *sender, struct anvil_action action)
{
	if (roll(sender, 3))
		return action;
	sender->counted++;
	return anvil_counted(action, sender->id);
}

/* Puts, and a strong signal: whoever sees that finds exactly those bytes changed. */
static void send_round(struct sender *sender, int peer)
{
	struct world_rank *self = sender->self, *target = &sender->traffic->world->rank[peer];
	uint64_t at = 0, operand = 1 + roll(sender, 1ULL << 40), word = sender->start - WORD;
	bool by_address = !roll(sender, 4);
	uint64_t *cell = by_address ? (uint64_t *)(target->in + word) : &target->signals[sender->id];
	uint64_t goal = PEEK(*cell) + operand;
	struct anvil_action signal =
		by_address ? anvil_signal_at(self->in_window, word, operand) : anvil_signal_add(sender->id, operand);

	memcpy(sender->expected, target->in + sender->start, sender->size);
	for (uint64_t puts = roll(sender, sender->traffic->burst); puts; puts--)
		put_piece(sender, peer, &at, maybe_counted(sender, anvil_no_action()));
	if (roll(sender, 2))
		put_piece(sender, peer, &at, maybe_counted(sender, signal));
	else
		post(sender, peer, anvil_bare_request(maybe_counted(sender, signal)));

	/* A flush frees the source at once. */
	if (roll(sender, 2)) {
		flush(sender, peer, true);
		test_fill(self->out + sender->start, sender->size, test_random(&sender->random));
	}
	CHECK_OK(by_address ? anvil_dev_signal_wait_at(&target->context, ANVIL_THREAD, target->in_window, word, goal)
			    : anvil_dev_signal_wait(&target->context, ANVIL_THREAD, sender->id, goal));
	CHECK_BYTES(target->in + sender->start, sender->expected, sender->size);
	CHECK_EQ(PEEK(*cell), goal);
	CHECK_OK(anvil_dev_counter_wait(&self->context, ANVIL_THREAD, sender->id, sender->counted));
	CHECK_EQ(anvil_dev_counter_read(&self->context, sender->id), sender->counted);
}

static void get_round(struct sender *sender, int peer)
{
	struct world_rank *self = sender->self, *target = &sender->traffic->world->rank[peer];
	uint64_t bytes = roll_size(sender, sender->size), at = roll(sender, sender->size - bytes + 1);
	memcpy(sender->expected, self->in + sender->start, sender->size);
	memcpy(sender->expected + at, target->out + sender->start + at, bytes);
	post(sender, peer,
	     (struct anvil_request){ANVIL_VERB_GET, self->in_window, self->out_window, sender->start + at,
				    sender->start + at, bytes, 0, anvil_no_action()});
	flush(sender, peer, false);
	CHECK_BYTES(self->in + sender->start, sender->expected, sender->size);
}

void traffic_kernel(const void *argument)
{
	const struct traffic *traffic = argument;
	const struct world_config *config = &traffic->world->config;
	uint32_t id = anvil_dev_block_index() * anvil_dev_group_size(ANVIL_BLOCK) + anvil_dev_group_rank(ANVIL_BLOCK);
	uint64_t slice = config->window_bytes / traffic->threads & ~15U;
	struct sender sender = {.traffic = traffic,
				.self = &traffic->world->rank[0],
				.random = traffic->seed << 32 | id,
				.id = id,
				.counted = PEEK(traffic->world->rank[0].counters[id]),
				.start = id * slice + 2 * WORD,
				.size = slice - 2 * WORD,
				.expected = malloc(slice)};
	CHECK(sender.expected);
	for (uint32_t round = 0; round < traffic->rounds; round++) {
		int peer = (int)roll(&sender, config->nranks);
		if (roll(&sender, 5))
			send_round(&sender, peer);
		else
			get_round(&sender, peer);
	}
	free(sender.expected);
}
