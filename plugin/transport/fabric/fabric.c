/*
 * The transport between hosts. Frames are messages, and the target of a rendezvous reads the source's registration. So
 * it learns of arrivals from its own completions, and no order is asked of a provider.
 */
#include <rdma/fi_rma.h>
#include <stdlib.h>

#include "plugin/bootstrap/news.h"
#include "plugin/transport/fabric/cloexec.h"
#include "plugin/transport/fabric/envelope.h"
#include "plugin/transport/fabric/memory.h"
#include "plugin/util/wait.h"

#define MESSAGE_BYTES 16384 /* the most that ofi_rxm sends without a rendezvous */
#define RNDV_BYTES (32U << 10)
#define RECEIVES 64
#define SENDS 128
#define FETCHES 128
#define OPERATIONS (RECEIVES + SENDS + FETCHES)
#define SENDS_PER_PEER 16 /* so that a slow peer leaves some for the others */
#define COMPLETIONS_PER_POLL 16
#define LINGER (500 * ANVIL_MS)
#define GRACE (2 * ANVIL_SECOND)
#define BUFFER_BYTES ((size_t)(RECEIVES + SENDS + 1) * MESSAGE_BYTES) /* the last is where flushes land */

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

	bool *done;
	bool unflushed;		     /* a fetch that the GPU may not see yet when it completes */
	struct anvil_rkey last_byte; /* of its target */
};

struct failure {
	uint64_t due; /* when to report it; 0 if there was none */
	int code, provider_code;
};

struct peer {
	uint8_t sends; /* that have not completed */
	bool refusing; /* one of those is in the backlog */
	bool sent_to, heard_from;
	struct failure lost, unread; /* the first send and the first read that failed */
	unsigned lost_fetches;
};

struct fabric {
	struct anvil_transport transport;
	struct anvil_endpoint endpoint;
	struct anvil_bootstrap *bootstrap;
	struct anvil_envelope envelope;
	int nranks;
	uint64_t timeout;
	size_t receive_bytes;

	unsigned char *messages;
	struct anvil_mr *buffers;
	struct operation operations[OPERATIONS];
	struct operation *idle[FETCH + 1], *backlog;
	unsigned sends;

	struct failure fatal;
	const char *fatal_action;
	int fatal_peer;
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
		ssize_t code = fi_recv(fabric->endpoint.ep, receive->message, fabric->receive_bytes,
				       fabric->buffers->descriptor, FI_ADDR_UNSPEC, receive);
		if (code)
			return code == -FI_EAGAIN ? 0
						  : anvil_endpoint_fail(&fabric->endpoint, code, NULL, "receive for",
									fabric->endpoint.rank);
	}
	return 0;
}

/* These are no peer's doing, and the same operation would fail again. */
static bool is_local_error(int code)
{
	return code == -FI_EMSGSIZE || code == -FI_EINVAL || code == -FI_ENOMEM || code == -FI_ENOSYS ||
	       code == -FI_EOPNOTSUPP || code == -FI_EMFILE;
}

/* Other errors wait a moment: if the peer has died or failed, that news tells more, and names it to the whole job. */
static struct failure failure_of(const struct fabric *fabric, int code, int provider_code)
{
	const uint64_t grace = is_local_error(code) ? 0 : ANVIL_MIN(fabric->timeout / 2, GRACE);
	return (struct failure){anvil_now() + grace, code, provider_code};
}

static void note_fatal(struct fabric *fabric, struct failure failure, const char *action, int peer)
{
	if (fabric->fatal.due && fabric->fatal.due <= failure.due)
		return;
	fabric->fatal = failure;
	fabric->fatal_action = action;
	fabric->fatal_peer = peer;
}

static int report_if_due(struct fabric *fabric, struct failure failure, const char *action, int peer)
{
	if (!failure.due || anvil_now() < failure.due)
		return 0;
	char buffer[128] = "";
	const char *detail = NULL;
	if (failure.provider_code)
		detail = fi_cq_strerror(fabric->endpoint.cq, failure.provider_code, NULL, buffer, sizeof(buffer));
	return anvil_endpoint_fail(&fabric->endpoint, failure.code, detail, action, peer);
}

/* A peer may close while its last acknowledgement is under way, so a lost frame matters only if the engine asks. */
static void end_send(struct fabric *fabric, struct operation *send, int code, int provider_code)
{
	struct peer *peer = &fabric->peers[send->peer];
	if (code && !peer->lost.due) {
		peer->lost = failure_of(fabric, code, provider_code);
		if (is_local_error(code))
			note_fatal(fabric, peer->lost, "send to", send->peer);
	}
	peer->sends--;
	fabric->sends--;
	push(&fabric->idle[SEND], send);
}

/* A peer that aborts takes its memory away under the reads, so these too matter only if the engine asks. */
static void note_failed_read(struct fabric *fabric, int peer, int code, int provider_code)
{
	const struct failure failure = failure_of(fabric, code, provider_code);
	if (is_local_error(code) || peer == fabric->endpoint.rank)
		note_fatal(fabric, failure, "read from", peer);
	else if (!fabric->peers[peer].unread.due)
		fabric->peers[peer].unread = failure;
}

static void post_send(struct fabric *fabric, struct operation *send)
{
	struct peer *peer = &fabric->peers[send->peer];
	ssize_t code = peer->lost.due
			       ? -FI_ENOTCONN
			       : fi_send(fabric->endpoint.ep, send->message, send->bytes, fabric->buffers->descriptor,
					 fabric->endpoint.addresses[send->peer], send);
	/* A peer that is stopped refuses too, so only the engine's watch can tell when to give up. */
	if (code == -FI_EAGAIN && anvil_news_fate(anvil_bootstrap_news(fabric->bootstrap), send->peer) != ANVIL_ALIVE)
		code = -FI_ENOTCONN;
	peer->refusing = code == -FI_EAGAIN;
	if (peer->refusing)
		push(&fabric->backlog, send);
	else if (code)
		end_send(fabric, send, (int)code, 0);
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
	fabric->peers[peer].sends++;
	fabric->sends++;
	post_send(fabric, send);
}

static int fabric_check_peer(struct anvil_transport *transport, int peer)
{
	struct fabric *fabric = fabric_of(transport);
	int err = report_if_due(fabric, fabric->peers[peer].unread, "read from", peer);
	return err ? err : report_if_due(fabric, fabric->peers[peer].lost, "send to", peer);
}

static unsigned fabric_lost_fetches(struct anvil_transport *transport, int peer)
{
	return fabric_of(transport)->peers[peer].lost_fetches;
}

static int fabric_register(struct anvil_transport *transport, void *address, size_t bytes, bool on_device,
			   struct anvil_mr **out)
{
	return anvil_mr_open(&fabric_of(transport)->endpoint, address, bytes, on_device, FI_READ | FI_REMOTE_READ, out);
}

static void fabric_deregister(struct anvil_transport *transport, struct anvil_mr *mr)
{
	anvil_mr_close(&fabric_of(transport)->endpoint, mr);
}

static void fabric_describe(struct anvil_transport *transport, struct anvil_span from, struct anvil_rkey *rkey)
{
	(void)transport;
	*rkey = (struct anvil_rkey){{(uintptr_t)from.address - from.mr->origin, from.mr->key}};
}

/* Returns whether the read has started. If it failed, a later poll or check says so. */
static bool post_read(struct fabric *fabric, struct operation *fetch, int peer, const struct anvil_rkey *rkey,
		      struct anvil_span to)
{
	struct anvil_endpoint *endpoint = &fabric->endpoint;
	ssize_t code = fi_read(endpoint->ep, to.address, to.bytes, to.mr->descriptor, endpoint->addresses[peer],
			       rkey->word[0], rkey->word[1], fetch);
	if (code && code != -FI_EAGAIN)
		note_failed_read(fabric, peer, (int)code, 0);
	fetch->peer = peer;
	return !code;
}

static int fabric_fetch(struct anvil_transport *transport, int peer, const struct anvil_rkey *rkey,
			struct anvil_span to, bool *done)
{
	struct fabric *fabric = fabric_of(transport);
	struct anvil_endpoint *endpoint = &fabric->endpoint;
	struct operation *fetch = fabric->idle[FETCH];
	if (!fetch)
		return -EAGAIN;
	fetch->unflushed = to.mr->on_device && !endpoint->device->orders_rdma_writes;
	int err = anvil_endpoint_resolve(endpoint, peer);
	if (err || (fetch->unflushed && (err = anvil_endpoint_resolve(endpoint, endpoint->rank))))
		return err;
	if (!post_read(fabric, fetch, peer, rkey, to))
		return -EAGAIN;
	fabric->idle[FETCH] = fetch->next;
	fabric_describe(transport, (struct anvil_span){(char *)to.address + to.bytes - 1, 1, to.mr}, &fetch->last_byte);
	fetch->done = done;
	return 0;
}

/* On PCIe a read does not pass writes, so once the card has read a byte back, its writes have reached the GPU. */
static void post_flush(struct fabric *fabric, struct operation *fetch)
{
	const struct anvil_span sink = {fabric->messages + BUFFER_BYTES - MESSAGE_BYTES, 1, fabric->buffers};
	fetch->unflushed = false;
	if (!post_read(fabric, fetch, fabric->endpoint.rank, &fetch->last_byte, sink))
		push(&fabric->backlog, fetch);
}

/* A receive fails when a connection breaks or a message is too long, which may both be a stranger's doing. */
static int take_failure(struct fabric *fabric)
{
	struct fi_cq_err_entry failure = {0};
	if (fi_cq_readerr(fabric->endpoint.cq, &failure, 0) != 1 || !failure.op_context)
		return 0;
	struct operation *operation = failure.op_context;
	const int code = failure.err ? -abs(failure.err) : -FI_EIO;
	if (operation->kind == SEND) {
		end_send(fabric, operation, code, failure.prov_errno);
		return 1;
	}
	push(&fabric->idle[operation->kind], operation);
	if (operation->kind == FETCH) {
		fabric->peers[operation->peer].lost_fetches++;
		note_failed_read(fabric, operation->peer, code, failure.prov_errno);
	}
	return 1;
}

static void note_contact(struct fabric *fabric, int peer, bool *before)
{
	if (!*before)
		anvil_cloexec_connections(&fabric->endpoint, peer);
	*before = true;
}

static void take_completion(struct fabric *fabric, const struct fi_cq_msg_entry *completion, anvil_deliver_fn deliver,
			    void *arg)
{
	struct operation *operation = completion->op_context;
	if (operation->kind == SEND) {
		note_contact(fabric, operation->peer, &fabric->peers[operation->peer].sent_to);
		end_send(fabric, operation, 0, 0);
		return;
	}
	if (operation->kind == FETCH && operation->unflushed && deliver) {
		post_flush(fabric, operation);
		return;
	}
	if (operation->kind == FETCH) {
		if (deliver)
			*operation->done = true;
	} else if (deliver && completion->len <= MESSAGE_BYTES) {
		const size_t skipped = sizeof(struct anvil_envelope);
		int peer =
			anvil_envelope_sender(&fabric->envelope, fabric->nranks, operation->message, completion->len);
		if (peer >= 0) {
			note_contact(fabric, peer, &fabric->peers[peer].heard_from);
			deliver(arg, peer, operation->message + skipped, completion->len - skipped);
		}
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
		if (refused->kind == SEND)
			post_send(fabric, refused);
		else if (deliver)
			post_flush(fabric, refused);
	}
	int err = post_receives(fabric);
	if (err)
		return err;

	struct fi_cq_msg_entry completions[COMPLETIONS_PER_POLL];
	/* libfabric 1.17 judges a short greeting by errno, and a stale EAGAIN makes it keep a dead caller. */
	errno = 0;
	ssize_t count = fi_cq_read(fabric->endpoint.cq, completions, COMPLETIONS_PER_POLL);
	if (count == -FI_EAGAIN)
		return report_if_due(fabric, fabric->fatal, fabric->fatal_action, fabric->fatal_peer);
	if (count == -FI_EAVAIL)
		return take_failure(fabric);
	if (count < 0)
		return anvil_endpoint_fail(&fabric->endpoint, count, NULL, "poll for", fabric->endpoint.rank);
	for (ssize_t i = 0; i < count; i++)
		if (completions[i].op_context)
			take_completion(fabric, &completions[i], deliver, arg);
	return (int)count;
}

static void fabric_destroy(struct anvil_transport *transport)
{
	struct fabric *fabric = fabric_of(transport);
	/* Also reads what has arrived: closing a socket with unread bytes resets it, which may discard a goodbye. */
	for (const uint64_t start = anvil_now(); fabric->buffers && anvil_now() - start < LINGER;) {
		if (fabric_poll(transport, NULL, NULL) > 0)
			continue;
		if (!fabric->sends)
			break;
		anvil_backoff(start);
	}
	anvil_endpoint_close(&fabric->endpoint);
	free(fabric->messages);
	free(fabric);
}

static const struct anvil_transport_ops fabric_ops = {
	.reserve = fabric_reserve,
	.send = fabric_send,
	.poll = fabric_poll,
	.check_peer = fabric_check_peer,
	.describe = fabric_describe,
	.fetch = fabric_fetch,
	.lost_fetches = fabric_lost_fetches,
	.register_memory = fabric_register,
	.deregister_memory = fabric_deregister,
	.destroy = fabric_destroy,
};

static int open_fabric(struct fabric *fabric, const struct anvil_transport_config *config)
{
	fabric->transport =
		(struct anvil_transport){.ops = &fabric_ops, .rndv_bytes = RNDV_BYTES, .ack_delay = 20 * ANVIL_US};
	fabric->envelope = (struct anvil_envelope){.version = ANVIL_WIRE_VERSION, .rank = (uint32_t)config->rank};
	memcpy(fabric->envelope.secret, anvil_bootstrap_secret(config->bootstrap), ANVIL_SECRET_BYTES);
	fabric->bootstrap = config->bootstrap;
	fabric->nranks = config->nranks;
	fabric->timeout = config->settings->timeout;
	fabric->messages = aligned_alloc(MESSAGE_BYTES, BUFFER_BYTES);
	if (!fabric->messages)
		return anvil_fail(-ENOMEM, "rank %d: no host memory for the network's buffers.", config->rank);
	for (size_t i = 0; i < OPERATIONS; i++) {
		struct operation *operation = &fabric->operations[i];
		operation->kind = i < RECEIVES ? RECEIVE : i < RECEIVES + SENDS ? SEND : FETCH;
		if (operation->kind != FETCH)
			operation->message = fabric->messages + i * MESSAGE_BYTES;
		push(&fabric->idle[operation->kind], operation);
	}

	struct anvil_inheritable before;
	anvil_cloexec_begin(&before);
	int err = anvil_endpoint_open(&fabric->endpoint, config, OPERATIONS);
	anvil_cloexec_end(&before);
	if (err)
		return err;
	fabric->receive_bytes = ANVIL_MIN(MESSAGE_BYTES, fabric->endpoint.cards[config->rank].max_message);
	err = anvil_mr_open(&fabric->endpoint, fabric->messages, BUFFER_BYTES, false, FI_SEND | FI_RECV | FI_READ,
			    &fabric->buffers);
	if (!err)
		err = post_receives(fabric);
	return err ? anvil_fail(err, "rank %d: %s", config->rank, anvil_error_message()) : 0;
}

/* All ranks know the same limits, so this fails on all or on none. */
static int take_limits(struct fabric *fabric)
{
	const struct anvil_endpoint *endpoint = &fabric->endpoint;
	const size_t message = ANVIL_MIN(MESSAGE_BYTES, endpoint->max_message) / 8 * 8;
	if (message < sizeof(struct anvil_envelope) + ANVIL_MIN_FRAME_BYTES || endpoint->max_read < RNDV_BYTES)
		return anvil_fail(
			-ENOTSUP,
			"rank %d: libfabric's %s provider takes messages of only %zu bytes and reads of %zu on "
			"some rank. Choose another with FI_PROVIDER.",
			endpoint->rank, anvil_endpoint_provider(endpoint), endpoint->max_message, endpoint->max_read);
	fabric->transport.frame_bytes = message - sizeof(struct anvil_envelope);
	fabric->transport.max_fetch_bytes = endpoint->max_read;
	return 0;
}

int anvil_fabric_transport_create(const struct anvil_transport_config *config, struct anvil_transport **out)
{
	struct fabric *fabric = calloc(1, sizeof(*fabric) + sizeof(struct peer) * (size_t)config->nranks);
	if (!fabric)
		return anvil_endpoint_introduce(
			NULL, config, anvil_fail(-ENOMEM, "rank %d: no host memory for the network.", config->rank));
	int err = anvil_endpoint_introduce(&fabric->endpoint, config, open_fabric(fabric, config));
	if (err || (err = take_limits(fabric))) {
		fabric_destroy(&fabric->transport);
		return err;
	}
	*out = &fabric->transport;
	return 0;
}
