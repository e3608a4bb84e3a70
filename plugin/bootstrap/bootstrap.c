#include "plugin/bootstrap/bootstrap.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "abi/context.h"
#include "plugin/bootstrap/exchange.h"
#include "plugin/bootstrap/relay.h"
#include "plugin/util/fault.h"
#include "plugin/util/process.h"

#define NOTICE_POLL_MS 20
/* How long a process that is ending waits for another of its threads. */
#define LAST_WAIT ANVIL_SECOND
/* Once either rank has aborted or failed, a notice waits only this long for a peer that does not answer. */
#define MAX_SILENCE (5 * ANVIL_SECOND)
/* Likewise for one that is busy. With the default timeout, that has given up a stalled engine's work by then. */
#define MAX_BUSY (120 * ANVIL_SECOND)

/* Why the last notice to a peer was given up. Those limits are not spent again on each of many notices. */
struct lapse {
	enum {
		NO_LAPSE,
		SILENT,
		BUSY,
	} kind;
	int unanswered; /* that notice's socket, which shows when a silent peer has resumed; or -1 */
};

struct anvil_bootstrap {
	struct anvil_mesh mesh;
	struct lapse *lapses; /* [nranks], behind the handles */
	struct anvil_handle handles[];
};

static int read_handle(const void *bytes, int rank, int peer, struct anvil_handle *out)
{
	int err = bytes ? anvil_handle_parse(bytes, out) : -EINVAL;
	if (err == -EPROTO)
		return anvil_fail(err,
				  "rank %d: rank %d speaks wire version %u, and this rank version %u. Install the same "
				  "gin-anvil on all hosts.",
				  rank, peer, out->version, ANVIL_WIRE_VERSION);
	if (err)
		return anvil_fail(err,
				  "rank %d: the handle of rank %d is malformed. Check that every rank loads gin-anvil, "
				  "and that all %d bytes of each handle arrive.",
				  rank, peer, ANVIL_HANDLE_BYTES);
	return 0;
}

/* All ranks see the same handles, so all refuse alike. */
static int check_addresses(const struct anvil_handle *handles, int nranks, int rank)
{
	bool spans_hosts = anvil_tree_spans_hosts(handles, nranks);
	for (int peer = 0; spans_hosts && peer < nranks; peer++)
		if (!handles[peer].ip_version)
			return anvil_fail(-ENETUNREACH,
					  "rank %d: the job spans hosts, but rank %d on %s has no usable network "
					  "interface. Check NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY there.",
					  rank, peer, handles[peer].host_name);
	return 0;
}

static int read_handles(const struct anvil_listener *listener, void *const handles[], int nranks, int rank,
			struct anvil_handle *out)
{
	for (int peer = 0; peer < nranks; peer++) {
		int err = read_handle(handles[peer], rank, peer, &out[peer]);
		if (err)
			return err;
	}
	if (memcmp(&out[rank], &listener->handle, sizeof(*out)) != 0)
		return anvil_fail(-EINVAL, "rank %d: handle %d is not this listener's. Pass the handles in rank order.",
				  rank, rank);
	return check_addresses(out, nranks, rank);
}

static void lock(struct anvil_bootstrap *bootstrap)
{
	pthread_mutex_lock(&bootstrap->mesh.lock);
}

static void unlock(struct anvil_bootstrap *bootstrap)
{
	pthread_mutex_unlock(&bootstrap->mesh.lock);
	anvil_relay_wake();
}

static int meet(struct anvil_mesh *mesh, struct anvil_listener *listener, int status)
{
	int err = anvil_mesh_open(mesh, listener);
	if (err)
		return err;
	if (anvil_fault("exchange", mesh->rank))
		status = anvil_fail(-EIO, "rank %d: the exchange between ranks failed in connect.", mesh->rank);
	err = anvil_exchange_allgather(mesh, "connect", status, NULL, NULL, 0);
	anvil_mesh_end_connect(mesh, !err);
	return err;
}

int anvil_bootstrap_connect(struct anvil_listener *listener, void *const handles[], int nranks, int rank,
			    struct anvil_bootstrap **out)
{
	if (nranks < 1 || nranks > ANVIL_MAX_RANKS)
		return anvil_fail(-EINVAL, "cannot connect %d ranks; a job has from 1 to %d.", nranks, ANVIL_MAX_RANKS);
	if (rank < 0 || rank >= nranks)
		return anvil_fail(-EINVAL, "rank %d is not one of %d ranks.", rank, nranks);
	if (!listener || !handles)
		return anvil_fail(-EINVAL, "rank %d: connect needs a listener and the handles of all ranks.", rank);
	if (listener->kept)
		return anvil_fail(-EINVAL, "rank %d: this listener has served a connection. Listen again for each.",
				  rank);
	struct anvil_bootstrap *bootstrap = anvil_realloc_retrying(
		NULL, sizeof(*bootstrap) + (sizeof(struct anvil_handle) + sizeof(struct lapse)) * (size_t)nranks);
	if (!bootstrap)
		return anvil_fail(-ENOMEM, "rank %d: no host memory for the handles of %d ranks.", rank, nranks);
	*bootstrap = (struct anvil_bootstrap){.mesh = {.lock = PTHREAD_MUTEX_INITIALIZER,
						       .rank = rank,
						       .nranks = nranks,
						       .handles = bootstrap->handles},
					      .lapses = (struct lapse *)(bootstrap->handles + nranks)};
	for (int peer = 0; peer < nranks; peer++)
		bootstrap->lapses[peer] = (struct lapse){NO_LAPSE, -1};

	int err = read_handles(listener, handles, nranks, rank, bootstrap->handles);
	if (!err) {
		int status = anvil_relay_add(&bootstrap->mesh);
		lock(bootstrap);
		err = meet(&bootstrap->mesh, listener, status);
		unlock(bootstrap);
	}
	if (err) {
		anvil_bootstrap_close(bootstrap);
		return err;
	}
	*out = bootstrap;
	return 0;
}

static void end_lapse(struct lapse *lapse)
{
	if (lapse->unanswered >= 0)
		close(lapse->unanswered);
	*lapse = (struct lapse){NO_LAPSE, -1};
}

void anvil_bootstrap_close(struct anvil_bootstrap *bootstrap)
{
	if (!bootstrap)
		return;
	for (int peer = 0; peer < bootstrap->mesh.nranks; peer++)
		end_lapse(&bootstrap->lapses[peer]);
	anvil_relay_remove(&bootstrap->mesh);
	anvil_mesh_close(&bootstrap->mesh);
	anvil_news_destroy(bootstrap->mesh.news);
	pthread_mutex_destroy(&bootstrap->mesh.lock);
	free(bootstrap);
}

void anvil_bootstrap_hang_up(struct anvil_bootstrap *bootstrap)
{
	if (!anvil_lock_within(&bootstrap->mesh.lock, LAST_WAIT))
		return;
	anvil_mesh_close(&bootstrap->mesh);
	unlock(bootstrap);
}

struct anvil_news *anvil_bootstrap_news(const struct anvil_bootstrap *bootstrap)
{
	return bootstrap->mesh.news;
}

bool anvil_bootstrap_broken(struct anvil_bootstrap *bootstrap)
{
	lock(bootstrap);
	bool broken = anvil_mesh_round_fails(&bootstrap->mesh, bootstrap->mesh.round);
	unlock(bootstrap);
	return broken;
}

enum anvil_locality anvil_bootstrap_locality(const struct anvil_bootstrap *bootstrap, int peer)
{
	return anvil_tree_locality(bootstrap->handles, bootstrap->mesh.rank, peer);
}

/* The name stays when NCCL_HOSTID or a network namespace splits a machine. */
bool anvil_bootstrap_same_machine(const struct anvil_bootstrap *bootstrap, int peer)
{
	const struct anvil_handle *ours = &bootstrap->handles[bootstrap->mesh.rank],
				  *theirs = &bootstrap->handles[peer];
	return ours->host == theirs->host || !strncmp(ours->host_name, theirs->host_name, sizeof(ours->host_name));
}

const unsigned char *anvil_bootstrap_secret(const struct anvil_bootstrap *bootstrap)
{
	return bootstrap->handles[0].secret;
}

int anvil_bootstrap_allgather(struct anvil_bootstrap *bootstrap, const char *step, int status, const void *mine,
			      void *all, size_t bytes)
{
	lock(bootstrap);
	int err = anvil_exchange_allgather(&bootstrap->mesh, step, status, mine, all, bytes);
	unlock(bootstrap);
	return err;
}

int anvil_bootstrap_share(struct anvil_bootstrap *bootstrap, const char *step, const void *data, size_t bytes,
			  const int *fds, size_t nfds, anvil_offer_fn take, void *arg)
{
	const struct anvil_offer offer = {data, bytes, fds, nfds};
	anvil_cover_standard_fds();
	lock(bootstrap);
	int err = anvil_exchange_share(&bootstrap->mesh, step, &offer, take, arg);
	unlock(bootstrap);
	return err;
}

void anvil_bootstrap_take_notices(struct anvil_bootstrap *bootstrap, anvil_notice_fn take, void *arg)
{
	lock(bootstrap);
	bootstrap->mesh.take_notice = take;
	bootstrap->mesh.notice_arg = arg;
	unlock(bootstrap);
}

/* Returns the socket on which the answer will come. */
static int send_notice(const struct anvil_mesh *mesh, int peer, uint64_t notice)
{
	struct {
		struct anvil_mesh_frame_header header;
		struct anvil_hello hello;
	} greeting = {{.type = ANVIL_FRAME_HELLO, .bytes = sizeof(greeting.hello)},
		      anvil_mesh_hello(mesh, peer, ANVIL_FOR_NOTICE)};
	greeting.hello.notice = notice;
	int fd = anvil_listener_dial(NULL, &mesh->handles[peer], true, mesh->rank);
	/* A fresh socket has room, and a failure shows when it is read. */
	if (fd >= 0 && send(fd, &greeting, sizeof(greeting), MSG_NOSIGNAL) < 0)
		shutdown(fd, SHUT_RDWR);
	return fd;
}

struct notice_wait {
	struct anvil_waiter whole;
	struct anvil_waiter silence; /* since the peer's last answer: a busy peer finds its own stalls */
	uint64_t warn_at;
	struct lapse *lapse;
};

/* Returns -EAGAIN to go on, or why the peer is to be waited for no more. */
static int check_wait(const struct anvil_mesh *mesh, int peer, struct notice_wait *wait)
{
	anvil_waiter_timed_out(&wait->whole);
	if (anvil_waiter_timed_out(&wait->silence))
		return -ETIMEDOUT;
	if (anvil_news_fate(mesh->news, mesh->rank) != ANVIL_ALIVE ||
	    anvil_news_fate(mesh->news, peer) != ANVIL_ALIVE) {
		if (wait->lapse->kind != NO_LAPSE)
			return -EALREADY;
		if (wait->silence.waited >= MAX_SILENCE) {
			wait->lapse->kind = SILENT;
			return -ETIMEDOUT;
		}
		if (wait->whole.waited >= MAX_BUSY) {
			wait->lapse->kind = BUSY;
			return -EBUSY;
		}
	}
	if (wait->whole.waited >= wait->warn_at) {
		anvil_warn("rank %d: a deregistration has waited %g s for rank %d to stop using the "
			   "window. " ANVIL_GOES_ON_WAITING,
			   mesh->rank, (double)wait->warn_at / ANVIL_SECOND, peer);
		wait->warn_at *= 2;
	}
	return -EAGAIN;
}

/* One try. Returns as check_wait() does, and 0 if the peer is done. */
static int await_answer(const struct anvil_mesh *mesh, int peer, int fd, struct notice_wait *wait)
{
	while (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, NOTICE_POLL_MS) <= 0) {
		int err = check_wait(mesh, peer, wait);
		if (err != -EAGAIN)
			return err;
	}
	char answer;
	if (recv(fd, &answer, 1, 0) != 1)
		return -EAGAIN;
	anvil_waiter_progress(&wait->silence);
	if (answer == ANVIL_ANSWER_DONE || wait->lapse->kind == SILENT)
		end_lapse(wait->lapse);
	return answer == ANVIL_ANSWER_DONE ? 0 : -EAGAIN;
}

/* No news of the peer ends this, as its engines outlive an abort or an error. It listens until they have stopped. */
int anvil_bootstrap_notify(struct anvil_bootstrap *bootstrap, int peer, uint64_t notice)
{
	const struct anvil_mesh *mesh = &bootstrap->mesh;
	struct lapse *lapse = &bootstrap->lapses[peer];
	if (lapse->unanswered >= 0 && poll(&(struct pollfd){.fd = lapse->unanswered, .events = POLLIN}, 1, 0) > 0)
		end_lapse(lapse);
	struct notice_wait wait = {anvil_waiter_begin(ANVIL_NO_TIMEOUT), anvil_waiter_begin(mesh->timeout),
				   ANVIL_LATE_WARNING, lapse};
	for (;; anvil_waiter_pause(&wait.whole)) {
		int fd = send_notice(mesh, peer, notice);
		if (fd == -ECONNREFUSED)
			return 0;
		/* A peer that is still silent finds the notice when it resumes. */
		int err = fd;
		if (fd >= 0)
			err = lapse->unanswered >= 0 ? -EALREADY : await_answer(mesh, peer, fd, &wait);
		if (fd >= 0 && lapse->kind == SILENT && lapse->unanswered < 0)
			lapse->unanswered = fd;
		else if (fd >= 0)
			close(fd);
		if (err == -EAGAIN)
			err = check_wait(mesh, peer, &wait);
		if (err != -EAGAIN)
			return err;
	}
}
