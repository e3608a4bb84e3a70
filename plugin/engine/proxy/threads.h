/*
 * The threads that run proxy engines. Neither a kernel's store nor a peer's frame can wake one, so the process has one
 * poller for all its engines. An engine with enough work to hold up the others gets a worker, until that work ends.
 * So does one that must make a call that may block.
 */
#ifndef ANVIL_ENGINE_PROXY_THREADS_H
#define ANVIL_ENGINE_PROXY_THREADS_H

#include "plugin/util/wait.h"

struct anvil_proxy;

/* Starts as zeros. */
struct anvil_proxy_service {
	atomic_bool helped;    /* a caller has made progress, so the poller need not */
	atomic_bool delegated; /* to its worker */
	atomic_bool wants_worker;
	bool on_worker; /* this round; the engine's lock guards it */

	/* The poller's. */
	uint64_t worked_at, poll_at, stand_back_until;
	uint64_t long_rounds; /* since its last pause */
	bool has_worker;
	atomic_bool worker_failed;
	pthread_t worker;
	struct anvil_proxy *next;

	pthread_mutex_t lock; /* for the worker's sleep */
	pthread_cond_t wake;
	atomic_bool quit;
};

/* Both are called without the engine's lock. When the second returns, no thread runs the engine. */
int anvil_proxy_threads_add(struct anvil_proxy *proxy);
void anvil_proxy_threads_remove(struct anvil_proxy *proxy);

/* During a round: whether it may block. If not, one that may comes soon. */
bool anvil_proxy_may_block(struct anvil_proxy *proxy);

#endif
