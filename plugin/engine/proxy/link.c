#include "plugin/engine/proxy/link.h"

#include <stdlib.h>

struct anvil_link *anvil_link_open(struct anvil_proxy *proxy, int peer)
{
	struct anvil_comm_state *comm = proxy->comm;
	struct anvil_link *link = proxy->links[peer];
	if (!link) {
		if (!(link = calloc(1, sizeof(*link)))) {
			anvil_sticky_fail(&comm->error, -ENOMEM, "rank %d: no host memory for the queues to rank %d",
					  comm->rank, peer);
			return NULL;
		}
		link->proxy = proxy;
		link->peer = peer;
		link->transport = comm->peers[peer].locality == ANVIL_OTHER_HOST ? proxy->network : proxy->shm;
		proxy->links[peer] = link;
	}
	if (!link->listed)
		TAILQ_INSERT_TAIL(&proxy->busy_links, link, busy);
	link->listed = true;
	return link;
}

void anvil_link_free(struct anvil_link *link)
{
	anvil_link_drop_held(link);
	free(link);
}

bool anvil_link_succeeded(struct anvil_link *link, int err)
{
	struct anvil_comm_state *comm = link->proxy->comm;
	if (err && err != -EAGAIN)
		anvil_sticky_fail(&comm->error, err, "rank %d: cannot reach rank %d: %s", comm->rank, link->peer,
				  anvil_error_message());
	return !err;
}

bool anvil_link_progress(struct anvil_link *link)
{
	struct anvil_comm_state *comm = link->proxy->comm;
	if (link->peer_left && link->in.applied.gets != link->in.gets_asked)
		anvil_sticky_fail(
			&comm->error, -ECONNRESET,
			"rank %d: rank %d closed its communicator, or aborted, before it had answered a get. Keep a "
			"rank's communicator until its peers have finished reading from it.",
			comm->rank, link->peer);
	bool settled = !anvil_proxy_failed(link->proxy) && anvil_link_settle(link);
	return anvil_link_send(link) || settled;
}

bool anvil_link_waits(const struct anvil_link *link)
{
	const struct anvil_outbound *out = &link->out;
	const struct anvil_inbound *in = &link->in;
	return out->acknowledged != out->queued || out->replies_queued != out->replies_owed ||
	       in->settled.gets != in->gets_asked || in->settled.position != in->applied.position ||
	       (in->held && !link->peer_left);
}

bool anvil_link_idle(const struct anvil_link *link)
{
	bool listens = link->transport && !link->peer_left;
	if (listens && link->out.flags_sent != link->out.flags)
		return false;
	return anvil_proxy_failed(link->proxy) ||
	       !(anvil_link_waits(link) || (listens && link->in.reported != link->in.settled.position));
}

bool anvil_link_uses(const struct anvil_link *link, const struct anvil_window_state *window)
{
	const struct anvil_outbound *out = &link->out;
	const struct anvil_inbound *in = &link->in;
	bool used = false;
	for (uint64_t i = out->records_sent; i != out->records_added; i++)
		used |= out->records[i % ANVIL_OUTGOING_RECORDS].window == window;
	for (uint64_t i = out->rndv_ended; i != out->rndv_started; i++)
		used |= out->rndvs[i % ANVIL_MAX_RNDV].window == window;
	for (uint64_t i = out->replies_queued; i != out->replies_owed; i++)
		used |= out->replies[i % ANVIL_MAX_GETS].window == window;
	for (uint64_t i = in->fetches_ended; i != in->fetches_started; i++)
		used |= in->fetches[i % ANVIL_MAX_RNDV].window == window;
	for (uint64_t i = in->applied.gets; i != in->gets_asked; i++)
		used |= in->gets[i % ANVIL_MAX_GETS].window == window;
	return used;
}
