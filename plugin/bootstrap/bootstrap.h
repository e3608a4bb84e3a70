/*
 * Rendezvous from the listen handles, and the collective exchanges of the control path. An exchange waits for
 * ranks that are alive, and has the same outcome on every rank that reached it. One thread calls at a time, except as
 * noted.
 */
#ifndef ANVIL_BOOTSTRAP_BOOTSTRAP_H
#define ANVIL_BOOTSTRAP_BOOTSTRAP_H

#include <stdbool.h>
#include <stddef.h>

#include "plugin/util/settings.h"

#define ANVIL_HANDLE_BYTES 128
#define ANVIL_SECRET_BYTES 16
/* The most descriptors that one rank offers in one exchange. */
#define ANVIL_MAX_SHARED_FDS 240

struct anvil_listener;
struct anvil_bootstrap;
struct anvil_news;

enum anvil_locality {
	ANVIL_SAME_PROCESS,
	ANVIL_SAME_HOST, /* descriptors can be passed */
	ANVIL_OTHER_HOST,
};

/* Fills the ANVIL_HANDLE_BYTES at `handle`, which may be unaligned. */
int anvil_listener_open(const struct anvil_settings *settings, void *handle, struct anvil_listener **out);
void anvil_listener_close(struct anvil_listener *listener);

/* Collective. The result outlives the listener, which serves no other. */
int anvil_bootstrap_connect(struct anvil_listener *listener, void *const handles[], int nranks, int rank,
			    struct anvil_bootstrap **out);
/* Local. Peers learn that this rank left on purpose. */
void anvil_bootstrap_close(struct anvil_bootstrap *bootstrap);
/* Any thread. Tells them the same, but frees nothing: for a process that is ending, after anvil_news_leave(). */
void anvil_bootstrap_hang_up(struct anvil_bootstrap *bootstrap);

/* Any thread. See news.h. Once this rank has a fate there, its exchanges fail, one that is waiting too. */
struct anvil_news *anvil_bootstrap_news(const struct anvil_bootstrap *bootstrap);

/* Any thread. With FORCE_NET every other rank is on another host. */
enum anvil_locality anvil_bootstrap_locality(const struct anvil_bootstrap *bootstrap, int peer);
/* Any thread. Whether the peer may share this rank's GPUs, even if it counts as another host. */
bool anvil_bootstrap_same_machine(const struct anvil_bootstrap *bootstrap, int peer);
/* Any thread. ANVIL_SECRET_BYTES that all ranks of this job, and nobody else, know. */
const unsigned char *anvil_bootstrap_secret(const struct anvil_bootstrap *bootstrap);

/*
 * Collective: `all` gets every rank's `bytes`, in rank order; `bytes` may be 0. `step` names the call, for messages
 * and to catch ranks that are in different calls. If any rank's `status` is an error, all ranks fail, and the others
 * log its rank and its anvil_error_message(); the bootstrap stays usable. A rank that passes an error gets the same
 * one back, and may pass null buffers.
 */
int anvil_bootstrap_allgather(struct anvil_bootstrap *bootstrap, const char *step, int status, const void *mine,
			      void *all, size_t bytes);

static inline int anvil_bootstrap_agree(struct anvil_bootstrap *bootstrap, const char *step, int status)
{
	return anvil_bootstrap_allgather(bootstrap, step, status, NULL, NULL, 0);
}

/* Whether an exchange has failed for good, as after a departure. Every rank hears of that. */
bool anvil_bootstrap_broken(struct anvil_bootstrap *bootstrap);

/* Gets one peer's offer. The descriptors are closed when it returns. */
typedef int (*anvil_offer_fn)(void *arg, int peer, const void *data, size_t bytes, const int *fds, size_t nfds);

/*
 * Collective: offers up to 8 KiB of data and some descriptors to every other rank of this host, and calls `take`
 * with each one's offer. It completes the exchange even if `take` fails, and returns the first local error: follow
 * it with anvil_bootstrap_agree().
 */
int anvil_bootstrap_share(struct anvil_bootstrap *bootstrap, const char *step, const void *data, size_t bytes,
			  const int *fds, size_t nfds, anvil_offer_fn take, void *arg);

/*
 * Acts on a peer's notice. It runs on the relay's thread or within an exchange, and so must not wait: it returns false
 * if it is not done, and the peer then repeats the notice.
 */
typedef bool (*anvil_notice_fn)(void *arg, int peer, uint64_t notice);
/* When it returns, the function that was there before is not running. `take` may be null. */
void anvil_bootstrap_take_notices(struct anvil_bootstrap *bootstrap, anvil_notice_fn take, void *arg);
/*
 * Returns once a peer of this host has acted on the notice, or has closed or died. After an abort or a failure of
 * either rank it may give up: with -ETIMEDOUT if the peer is silent, and -EBUSY if that is never done. Later notices
 * fail at once with -EALREADY for as long as that lasts. Logs no error.
 */
int anvil_bootstrap_notify(struct anvil_bootstrap *bootstrap, int peer, uint64_t notice);

#endif
