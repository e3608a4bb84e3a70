#include "call.h"

#include <stdlib.h>

#define GLANCE_US 5000

static void *run_call(void *argument)
{
	struct call *call = argument;
	call->status = call->run(call->self);
	POKE(call->done, true);
	return NULL;
}

struct call *call_start(int (*run)(struct world_rank *self), struct world_rank *self)
{
	struct call *call = malloc(sizeof(*call));
	CHECK(call);
	*call = (struct call){.run = run, .self = self};
	CHECK_OK(pthread_create(&call->thread, NULL, run_call, call));
	return call;
}

bool call_waits(struct call *call)
{
	test_sleep_us(GLANCE_US);
	return !PEEK(call->done);
}

int call_finish(struct call *call)
{
	CHECK_EVENTUALLY(PEEK(call->done));
	CHECK_OK(pthread_join(call->thread, NULL));
	int status = call->status;
	free(call);
	return status;
}

int call_flush(struct world_rank *self)
{
	return anvil_dev_flush(&self->context, ANVIL_THREAD);
}

int call_signal(struct world_rank *self)
{
	return anvil_dev_signal(&self->context, ANVIL_THREAD, 1, anvil_signal_inc(0));
}

int call_wait_for_signal(struct world_rank *self)
{
	return anvil_dev_signal_wait(&self->context, ANVIL_THREAD, 0, 1);
}

struct pair pair_create(struct world_config config, uint64_t seed)
{
	config.doorbells = true;
	struct world *world = world_create(config);
	struct pair pair = {.world = world, .self = &world->rank[0], .peer = &world->rank[1]};
	CHECK_OK(anvil_cpu_engine_create(&(struct anvil_cpu_engine_config){.seed = seed}, &pair.engine));
	return pair;
}

void pair_serve(struct pair *pair, uint64_t queues)
{
	const struct world_config *config = &pair->world->config;
	for (uint32_t queue = 0; queue < config->nranks * config->channels && queue < 64; queue++) {
		if ((queues & ~pair->served) >> queue & 1)
			CHECK_OK(anvil_cpu_engine_attach(pair->engine, &pair->self->rings[queue]));
		if ((pair->served & ~queues) >> queue & 1)
			anvil_cpu_engine_detach(pair->engine, &pair->self->rings[queue]);
	}
	pair->served = queues;
}

void pair_destroy(struct pair *pair)
{
	pair_serve(pair, 0);
	anvil_cpu_engine_destroy(pair->engine);
	world_destroy(pair->world);
}
