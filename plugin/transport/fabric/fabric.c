/*
 * The transport between hosts. Frames are messages, and a rendezvous is a registration that the peer reads. So no peer
 * can write to this rank's memory, and a target learns of arrivals from its own completions: no order is asked of a
 * provider.
 */
#include <rdma/fi_rma.h>
#include <stdlib.h>

#include "plugin/transport/fabric/endpoint.h"
#include "plugin/transport/fabric/envelope.h"
#include "plugin/util/system.h"

#define MESSAGE_BYTES 16384 /* the most that ofi_rxm sends without a rendezvous */
#define RECEIVES 64
#define SENDS 128
#define FETCHES 128
#define OPERATIONS (RECEIVES + SENDS + FETCHES)
#define SENDS_PER_PEER 16 /* so that a slow peer leaves some for the others */
#define COMPLETIONS_PER_POLL 16
#define LINGER (500 * ANVIL_MS)

enum kind {
	RECEIVE,
	SEND,
	FETCH,
};

struct operation {
	struct fi_context2 context; /* the provider's */
	enum kind kind;
	int peer;
	struct operation *next;

	unsigned char *message;
	size_t bytes;
	uint64_t refused_at; /* a send that the provider has yet to take */

	struct fid_mr *target;
	bool *done;
};

struct peer {
	uint8_t sends; /* that have not completed */
	bool refusing; /* one of those is in the backlog */
	bool lost;
};

struct fabric {
	struct anvil_transport transport;
	struct anvil_endpoint endpoint;
	struct anvil_bootstrap *bootstrap;
	struct anvil_envelope envelope;
	int nranks;
	uint64_t timeout;

	unsigned char *messages;
	struct fid_mr *registration;
	void *descriptor;
	struct operation operations[OPERATIONS];
	struct operation *idle[FETCH + 1], *backlog;
	unsigned sends;

	struct {
		uint64_t due; /* 0 if there was none */
		long code;
		int peer;
	} failed_read;
	struct peer peers[];
};

static struct fabric *fabric_of(struct anvil_transport *transport)
{
	return ANVIL_CONTAINER_OF(transport, struct fabric, transport);
}

static void push(struct operation **list, struct operation *operation)
{
	operation->next = *list;
	*list = operation;
}

static int post_receives(struct fabric *fabric)
{
	for (struct operation *receive; (receive = fabric->idle[RECEIVE]); fabric->idle[RECEIVE] = receive->next) {
		ssize_t code = fi_recv(fabric->endpoint.ep, receive->message, MESSAGE_BYTES, fabric->descriptor,
				       FI_ADDR_UNSPEC, receive);
		if (code)
			return code == -FI_EAGAIN ? 0
						  : anvil_endpoint_fail(&fabric->endpoint, code, "receive for",
									fabric->endpoint.rank);
	}
	return 0;
}

/*
 * A peer may close while its last acknowledgement is under way, so a failed send is no error yet. If the frame
 * mattered, the engine hears of a death or finds the peer silent.
 */
static void end_send(struct fabric *fabric, struct operation *send, long code)
{
	struct peer *peer = &fabric->peers[send->peer];
	if (code && !peer->lost) {
		peer->lost = true;
		anvil_info("rank %d can no longer send to rank %d: %s", fabric->endpoint.rank, send->peer,
			   fabric->endpoint.library.strerror((int)-code));
	}
	peer->sends--;
	fabric->sends--;
	push(&fabric->idle[SEND], send);
}

static void post_send(struct fabric *fabric, struct operation *send)
{
	struct peer *peer = &fabric->peers[send->peer];
	ssize_t code = peer->lost ? -FI_ENOTCONN
				  : fi_send(fabric->endpoint.ep, send->message, send->bytes, fabric->descriptor,
					    fabric->endpoint.addresses[send->peer], send);
	if (code == -FI_EAGAIN && !send->refused_at)
		send->refused_at = anvil_now();
	else if (code == -FI_EAGAIN && anvil_now() - send->refused_at > fabric->timeout)
		code = -FI_ETIMEDOUT;
	if (code == -FI_EAGAIN && anvil_bootstrap_has_left(fabric->bootstrap, send->peer))
		code = -FI_ENOTCONN;
	peer->refusing = code == -FI_EAGAIN;
	if (peer->refusing)
		push(&fabric->backlog, send);
	else if (code)
		end_send(fabric, send, code);
}

static int fabric_reserve(struct anvil_transport *transport, int peer, void **frame)
{
	struct fabric *fabric = fabric_of(transport);
	if (!fabric->idle[SEND] || fabric->peers[peer].refusing || fabric->peers[peer].sends == SENDS_PER_PEER)
		return -EAGAIN;
	*frame = fabric->idle[SEND]->message + sizeof(struct anvil_envelope);
	return anvil_endpoint_resolve(&fabric->endpoint, peer);
}

static void fabric_send(struct anvil_transport *transport, int peer, void *frame, size_t bytes)
{
	(void)frame;
	struct fabric *fabric = fabric_of(transport);
	struct operation *send = fabric->idle[SEND];
	fabric->idle[SEND] = send->next;
	memcpy(send->message, &fabric->envelope, sizeof(fabric->envelope));
	send->peer = peer;
	send->bytes = sizeof(fabric->envelope) + bytes;
	send->refused_at = 0;
	fabric->peers[peer].sends++;
	fabric->sends++;
	post_send(fabric, send);
}

static bool fabric_has_left(struct anvil_transport *transport, int peer)
{
	return anvil_bootstrap_has_left(fabric_of(transport)->bootstrap, peer);
}

static int fabric_expose(struct anvil_transport *transport, struct anvil_span from, struct anvil_rkey *rkey,
			 void **rndv)
{
	struct anvil_endpoint *endpoint = &fabric_of(transport)->endpoint;
	struct fid_mr *registration;
	int err = anvil_endpoint_register(endpoint, from, FI_REMOTE_READ, &registration);
	if (err)
		return err;
	const uint64_t address = anvil_endpoint_needs(endpoint, FI_MR_VIRT_ADDR) ? (uintptr_t)from.address : 0;
	*rkey = (struct anvil_rkey){{address, fi_mr_key(registration)}};
	*rndv = registration;
	return 0;
}

static void fabric_deregister(struct anvil_transport *transport, void *rndv)
{
	(void)transport;
	fi_close(&((struct fid_mr *)rndv)->fid);
}

static void release_target(struct operation *fetch)
{
	if (fetch->target)
		fi_close(&fetch->target->fid);
	fetch->target = NULL;
}

/* The error waits a moment: if the peer has died or failed, that news tells more, and names it to the whole job. */
static void note_failed_read(struct fabric *fabric, int peer, long code)
{
	if (fabric->failed_read.due)
		return;
	fabric->failed_read.due = anvil_now() + ANVIL_MIN(fabric->timeout / 2, 2 * ANVIL_SECOND);
	fabric->failed_read.code = code;
	fabric->failed_read.peer = peer;
}

static int fabric_fetch(struct anvil_transport *transport, int peer, const struct anvil_rkey *rkey,
			struct anvil_span to, bool *done)
{
	struct fabric *fabric = fabric_of(transport);
	struct anvil_endpoint *endpoint = &fabric->endpoint;
	struct operation *fetch = fabric->idle[FETCH];
	int err = fetch ? anvil_endpoint_resolve(endpoint, peer) : -EAGAIN;
	if (!err && (to.on_device || anvil_endpoint_needs(endpoint, FI_MR_LOCAL)))
		err = anvil_endpoint_register(endpoint, to, FI_READ, &fetch->target);
	if (err)
		return err;
	ssize_t code = fi_read(endpoint->ep, to.address, to.bytes, fetch->target ? fi_mr_desc(fetch->target) : NULL,
			       endpoint->addresses[peer], rkey->word[0], rkey->word[1], fetch);
	if (code) {
		release_target(fetch);
		if (code != -FI_EAGAIN)
			note_failed_read(fabric, peer, code);
		return -EAGAIN;
	}
	fabric->idle[FETCH] = fetch->next;
	fetch->peer = peer;
	fetch->done = done;
	return 0;
}

/* A receive fails when a connection breaks or a message is too long, which may both be a stranger's doing. */
static int take_failure(struct fabric *fabric)
{
	struct fi_cq_err_entry failure = {0};
	if (fi_cq_readerr(fabric->endpoint.cq, &failure, 0) != 1 || !failure.op_context)
		return 0;
	struct operation *operation = failure.op_context;
	const long code = failure.err ? -labs(failure.err) : -FI_EIO;
	if (operation->kind == SEND) {
		end_send(fabric, operation, code);
		return 1;
	}
	release_target(operation);
	push(&fabric->idle[operation->kind], operation);
	if (operation->kind == FETCH)
		note_failed_read(fabric, operation->peer, code);
	return 1;
}

static void take_completion(struct fabric *fabric, const struct fi_cq_msg_entry *completion, anvil_deliver_fn deliver,
			    void *arg)
{
	struct operation *operation = completion->op_context;
	if (operation->kind == SEND) {
		end_send(fabric, operation, 0);
		return;
	}
	if (operation->kind == FETCH) {
		release_target(operation);
		if (deliver)
			*operation->done = true;
	} else if (deliver && completion->len <= MESSAGE_BYTES) {
		const size_t skipped = sizeof(struct anvil_envelope);
		int peer =
			anvil_envelope_sender(&fabric->envelope, fabric->nranks, operation->message, completion->len);
		if (peer >= 0)
			deliver(arg, peer, operation->message + skipped, completion->len - skipped);
	}
	push(&fabric->idle[operation->kind], operation);
}

/* Without `deliver`, whatever arrives is dropped. */
static int fabric_poll(struct anvil_transport *transport, anvil_deliver_fn deliver, void *arg)
{
	struct fabric *fabric = fabric_of(transport);
	struct operation *refused = fabric->backlog;
	fabric->backlog = NULL;
	for (struct operation *next; refused; refused = next) {
		next = refused->next;
		post_send(fabric, refused);
	}
	int err = post_receives(fabric);
	if (err)
		return err;

	struct fi_cq_msg_entry completions[COMPLETIONS_PER_POLL];
	/* libfabric 1.17 judges a short greeting by errno, and a stale EAGAIN makes it keep a dead caller. */
	errno = 0;
	ssize_t count = fi_cq_read(fabric->endpoint.cq, completions, COMPLETIONS_PER_POLL);
	if (count == -FI_EAGAIN && fabric->failed_read.due && anvil_now() >= fabric->failed_read.due)
		return anvil_endpoint_fail(&fabric->endpoint, fabric->failed_read.code, "read from",
					   fabric->failed_read.peer);
	if (count == -FI_EAGAIN)
		return 0;
	if (count == -FI_EAVAIL)
		return take_failure(fabric);
	if (count < 0)
		return anvil_endpoint_fail(&fabric->endpoint, count, "poll for", fabric->endpoint.rank);
	for (ssize_t i = 0; i < count; i++)
		if (completions[i].op_context)
			take_completion(fabric, &completions[i], deliver, arg);
	return (int)count;
}

static void fabric_destroy(struct anvil_transport *transport)
{
	struct fabric *fabric = fabric_of(transport);
	/* Also reads what has arrived: closing a socket with unread bytes resets it, which may discard a goodbye. */
	for (const uint64_t start = anvil_now(); fabric->registration && anvil_now() - start < LINGER;) {
		if (fabric_poll(transport, NULL, NULL) > 0)
			continue;
		if (!fabric->sends)
			break;
		anvil_backoff(start);
	}
	anvil_endpoint_stop(&fabric->endpoint);
	for (size_t i = 0; i < OPERATIONS; i++)
		release_target(&fabric->operations[i]);
	if (fabric->registration)
		fi_close(&fabric->registration->fid);
	anvil_endpoint_close(&fabric->endpoint);
	free(fabric->messages);
	free(fabric);
}

static const struct anvil_transport_ops fabric_ops = {
	.reserve = fabric_reserve,
	.send = fabric_send,
	.poll = fabric_poll,
	.has_left = fabric_has_left,
	.expose = fabric_expose,
	.deregister = fabric_deregister,
	.fetch = fabric_fetch,
	.destroy = fabric_destroy,
};

static int open_fabric(struct fabric *fabric, const struct anvil_transport_config *config)
{
	const size_t bytes = (size_t)(RECEIVES + SENDS) * MESSAGE_BYTES;
	fabric->transport = (struct anvil_transport){.ops = &fabric_ops,
						     .frame_bytes = MESSAGE_BYTES - sizeof(struct anvil_envelope),
						     .rndv_bytes = 32U << 10,
						     .ack_delay = 20 * ANVIL_US};
	fabric->envelope = (struct anvil_envelope){.version = ANVIL_WIRE_VERSION, .rank = (uint32_t)config->rank};
	memcpy(fabric->envelope.secret, anvil_bootstrap_secret(config->bootstrap), ANVIL_SECRET_BYTES);
	fabric->bootstrap = config->bootstrap;
	fabric->nranks = config->nranks;
	fabric->timeout = config->settings->timeout;
	fabric->messages = aligned_alloc(MESSAGE_BYTES, bytes);
	if (!fabric->messages)
		return anvil_fail(-ENOMEM, "rank %d: no host memory for the network's buffers.", config->rank);
	for (size_t i = 0; i < OPERATIONS; i++) {
		struct operation *operation = &fabric->operations[i];
		operation->kind = i < RECEIVES ? RECEIVE : i < RECEIVES + SENDS ? SEND : FETCH;
		if (operation->kind != FETCH)
			operation->message = fabric->messages + i * MESSAGE_BYTES;
		push(&fabric->idle[operation->kind], operation);
	}

	int err = anvil_endpoint_open(&fabric->endpoint, config, OPERATIONS);
	if (err)
		return err;
	fabric->transport.lends_device = fabric->endpoint.device_kind != FI_HMEM_SYSTEM;
	err = anvil_endpoint_register(&fabric->endpoint, (struct anvil_span){fabric->messages, bytes, false},
				      FI_SEND | FI_RECV, &fabric->registration);
	if (!err) {
		fabric->descriptor = fi_mr_desc(fabric->registration);
		err = post_receives(fabric);
	}
	return err ? anvil_fail(err, "rank %d: %s", config->rank, anvil_error_message()) : 0;
}

int anvil_fabric_transport_create(const struct anvil_transport_config *config, struct anvil_transport **out)
{
	struct fabric *fabric = calloc(1, sizeof(*fabric) + sizeof(struct peer) * (size_t)config->nranks);
	if (!fabric)
		return anvil_endpoint_introduce(
			NULL, config, anvil_fail(-ENOMEM, "rank %d: no host memory for the network.", config->rank));
	int err = anvil_endpoint_introduce(&fabric->endpoint, config, open_fabric(fabric, config));
	if (err) {
		fabric_destroy(&fabric->transport);
		return err;
	}
	*out = &fabric->transport;
	return 0;
}
