#include "plugin/bootstrap/exchange.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "plugin/bootstrap/round.h"
#include "plugin/util/system.h"

#define MAX_OFFER_BYTES 8192
/* Rounds of the whole job are multiples of this. Those of one host, which differ in number, lie between them. */
#define JOB_ROUND 0x10000

/* What a rank announces before it shares. */
struct plan {
	uint16_t nfds;
	uint16_t room; /* for descriptors of others, at one time */
};

static int unpack(struct anvil_mesh *mesh, const struct anvil_frame *frame, unsigned char *all, size_t bytes)
{
	struct anvil_records records = anvil_records_of(&frame->header, frame->body);
	struct anvil_mesh_record record;
	int count = 0;
	for (const void *data; (data = anvil_records_next(&records, &record)) && record.bytes == bytes; count++)
		memcpy(all + record.rank * bytes, data, bytes);
	if (count != mesh->nranks)
		return anvil_fail(-EPROTO, "rank %d got the data of %d ranks, not of %d. %s", mesh->rank, count,
				  mesh->nranks, anvil_mesh_remedy(-EPROTO));
	return 0;
}

int anvil_exchange_allgather(struct anvil_mesh *mesh, const char *step, int status, const void *mine, void *all,
			     size_t bytes)
{
	const size_t most = ANVIL_MAX_FRAME_BYTES / 2 / (size_t)mesh->nranks;
	if (!status && bytes > most)
		status = anvil_fail(-EINVAL, "rank %d: %s gathers %zu bytes from each rank; the limit is %zu.",
				    mesh->rank, step, bytes, most);
	const struct anvil_round round = {.number = (mesh->round / JOB_ROUND + 1) * JOB_ROUND,
					  .step = step,
					  .status = status,
					  .agreed_bytes = bytes,
					  .gives = bytes != 0,
					  .data = mine,
					  .bytes = bytes};
	struct anvil_frame *frame;
	int err = anvil_round_run(mesh, &round, &frame);
	if (err)
		return err;
	if (bytes)
		err = unpack(mesh, frame, all, bytes);
	anvil_frame_release(frame);
	return err;
}

static bool is_local(const struct anvil_mesh *mesh, int peer)
{
	return anvil_tree_locality(mesh->handles, mesh->rank, peer) != ANVIL_OTHER_HOST;
}

/* Every rank of a process holds a copy of a batch. Together they take at most a quarter of its descriptors. */
static uint16_t room_for_descriptors(const struct anvil_mesh *mesh)
{
	struct rlimit limit = {0};
	getrlimit(RLIMIT_NOFILE, &limit);
	rlim_t threads = 1;
	for (int peer = 0; peer < mesh->nranks; peer++)
		threads += peer != mesh->rank &&
			   anvil_tree_locality(mesh->handles, mesh->rank, peer) == ANVIL_SAME_PROCESS;
	return (uint16_t)ANVIL_MIN(limit.rlim_cur / 4 / threads, ANVIL_MAX_SHARED_FDS);
}

static int check_offer(const struct anvil_mesh *mesh, const char *step, const struct anvil_offer *offer)
{
	if (offer->bytes > MAX_OFFER_BYTES || offer->nfds > ANVIL_MAX_SHARED_FDS)
		return anvil_fail(-EINVAL,
				  "rank %d: %s offers %zu bytes and %zu descriptors; the limits are %d and %d.",
				  mesh->rank, step, offer->bytes, offer->nfds, MAX_OFFER_BYTES, ANVIL_MAX_SHARED_FDS);
	for (size_t i = 0; i < offer->nfds; i++)
		if (fcntl(offer->fds[i], F_GETFD) < 0)
			return anvil_fail(-EINVAL, "rank %d: %s offers descriptor %d, which is not open.", mesh->rank,
					  step, offer->fds[i]);
	return 0;
}

/* The batch from `first`, a rank of this host, ends at the next such rank whose descriptors do not fit. */
static int end_of_batch(const struct anvil_mesh *mesh, const struct plan *plans, int first, size_t room)
{
	size_t nfds = plans[first].nfds;
	int end = first + 1;
	while (end < mesh->nranks && (!is_local(mesh, end) || (nfds += plans[end].nfds) <= room))
		end++;
	return end;
}

static int take_offers(const struct anvil_mesh *mesh, const struct anvil_frame *frame, anvil_offer_fn take, void *arg)
{
	struct anvil_records records = anvil_records_of(&frame->header, frame->body);
	struct anvil_mesh_record record;
	int err = 0;
	const void *data;
	for (const int *fds = frame->fds; !err && (data = anvil_records_next(&records, &record)); fds += record.nfds) {
		int peer = (int)record.rank;
		if (peer == mesh->rank)
			continue;
		if (!is_local(mesh, peer) || record.bytes > MAX_OFFER_BYTES)
			return anvil_fail(-EPROTO, "rank %d: the offer of rank %d is malformed. %s", mesh->rank, peer,
					  anvil_mesh_remedy(-EPROTO));
		/* The taker may cast it to a struct. */
		_Alignas(max_align_t) unsigned char aligned[MAX_OFFER_BYTES];
		err = take(arg, peer, memcpy(aligned, data, record.bytes), record.bytes, fds, record.nfds);
	}
	return err;
}

/*
 * A round per batch bounds the descriptors that are open and in flight. Whatever is in flight goes to a rank that is
 * reading, so the kernel's limit on those can delay a round but not stall it.
 */
static int share_in_batches(struct anvil_mesh *mesh, const char *step, const struct plan *plans,
			    const struct anvil_offer *offer, anvil_offer_fn take, void *arg)
{
	size_t room = ANVIL_MAX_SHARED_FDS;
	int first = mesh->rank;
	for (int peer = 0; peer < mesh->nranks; peer++) {
		if (is_local(mesh, peer)) {
			room = ANVIL_MIN(room, plans[peer].room);
			first = ANVIL_MIN(first, peer);
		}
	}
	int take_err = 0;
	for (int end; first < mesh->nranks; first = end) {
		end = end_of_batch(mesh, plans, first, room);
		struct anvil_round round = {.number = mesh->round + 1, .host_only = true, .step = step};
		if (first <= mesh->rank && mesh->rank < end) {
			round.gives = true;
			round.data = offer->data;
			round.bytes = offer->bytes;
			round.fds = offer->fds;
			round.nfds = offer->nfds;
		}
		struct anvil_frame *frame;
		int err = anvil_round_run(mesh, &round, &frame);
		if (err)
			return take_err ? take_err : err;
		if (!take_err)
			take_err = take_offers(mesh, frame, take, arg);
		anvil_frame_release(frame);
	}
	return take_err;
}

int anvil_exchange_share(struct anvil_mesh *mesh, const char *step, const struct anvil_offer *offer,
			 anvil_offer_fn take, void *arg)
{
	struct plan *plans = calloc((size_t)mesh->nranks, sizeof(*plans));
	if (!plans)
		return anvil_exchange_allgather(
			mesh, step, anvil_fail(-ENOMEM, "rank %d: no host memory for %s.", mesh->rank, step), NULL,
			NULL, 0);
	const struct plan plan = {(uint16_t)offer->nfds, room_for_descriptors(mesh)};
	int err = anvil_exchange_allgather(mesh, step, check_offer(mesh, step, offer), &plan, plans, sizeof(plan));
	if (!err)
		err = share_in_batches(mesh, step, plans, offer, take, arg);
	free(plans);
	return err;
}
