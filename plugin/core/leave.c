/* How a rank tells its peers that it leaves: by a close, or by a return from main() with communicators still open. */
#include "plugin/bootstrap/news.h"
#include "plugin/core/core.h"
#include "plugin/diag/departures.h"
#include "plugin/util/process.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the C library's own names */
/* Unlike atexit(), it passes the exit status; unlike on_exit(), it forgets the handler when this library is unloaded.
 */
int __cxa_atexit(void (*handler)(void *, int), void *argument, void *library);
extern void *__dso_handle;
/* NOLINTEND(bugprone-reserved-identifier) */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, anvil_comm) open_comms;
/* The process that has them, or 0. Read without the lock, which a forked child may find held. */
static _Atomic uint64_t owner;

bool anvil_comm_inherited(const struct anvil_comm *comm)
{
	return comm->process != anvil_process_token();
}

int anvil_comm_check(const struct anvil_comm *comm, const char *call)
{
	if (!comm)
		return anvil_fail(-EINVAL, "%s: the communicator is null", call);
	if (anvil_comm_inherited(comm))
		return anvil_fail(-ENOTSUP,
				  "%s: the communicator is that of the process which this one was forked from.", call);
	return 0;
}

void anvil_comm_settle(struct anvil_comm *comm)
{
	anvil_comm_drain(comm);
	pthread_mutex_lock(&comm->lock);
	anvil_comm_poll(comm);
	comm->farewell.barriers = anvil_comm_barriers(&comm->watched);
	for (struct anvil_context *context = LIST_FIRST(&comm->contexts); context; context = LIST_NEXT(context, node))
		comm->farewell.dropped_work |= context->error.code != 0;
	comm->farewell.ready = true;
	pthread_mutex_unlock(&comm->lock);
}

void anvil_comm_say_farewell(struct anvil_comm *comm)
{
	struct anvil_comm_state *state = &comm->state;
	struct anvil_news *news = anvil_bootstrap_news(state->bootstrap);
	if (state->error.code && !state->failed_by_peer)
		anvil_news_fail(news, state->error.code, state->error.message);
	/* A peer may be waiting for a signal that an error has discarded. */
	anvil_news_leave(news, comm->farewell.dropped_work ? ANVIL_ABORTED : ANVIL_CLOSED, comm->farewell.barriers);
}

static void settle_left_open(struct anvil_comm *comm)
{
	const struct anvil_coll_hooks *hooks = comm->coll_hooks;
	if (hooks)
		hooks->finish(comm->collectives);
	anvil_comm_settle(comm);
}

/* It runs before the GPU's driver shuts down. After a failure status nothing is said, so the peers see a death. */
static void settle_at_exit(void *unused, int status)
{
	(void)unused;
#if ANVIL_THREAD_SANITIZED /* it wraps the handler, and loses the status */
	status = 0;
#endif
	if (status || owner != anvil_process_token())
		return;
	pthread_mutex_lock(&lock);
	for (struct anvil_comm *comm = LIST_FIRST(&open_comms); comm; comm = LIST_NEXT(comm, node))
		settle_left_open(comm);
	pthread_mutex_unlock(&lock);
}

/* Only after the application's own exit handlers, which may still use their communicators. */
__attribute__((destructor)) static void leave_at_exit(void)
{
	if (!owner || owner != anvil_process_token())
		return;
	pthread_mutex_lock(&lock);
	for (struct anvil_comm *comm = LIST_FIRST(&open_comms); comm; comm = LIST_NEXT(comm, node)) {
		if (!comm->farewell.ready)
			continue;
		/* A GPU's driver may be gone by now. */
		if (comm->state.device->platform == &anvil_cpu_platform)
			settle_left_open(comm);
		anvil_comm_say_farewell(comm);
		anvil_bootstrap_hang_up(comm->state.bootstrap);
	}
	pthread_mutex_unlock(&lock);
}

void anvil_comm_enlist(struct anvil_comm *comm)
{
	static bool watches_exit;
	pthread_mutex_lock(&lock);
	if (!watches_exit)
		watches_exit = !__cxa_atexit(settle_at_exit, NULL, (void *)&__dso_handle);
	LIST_INSERT_HEAD(&open_comms, comm, node);
	owner = comm->process;
	pthread_mutex_unlock(&lock);
}

void anvil_comm_delist(struct anvil_comm *comm)
{
	pthread_mutex_lock(&lock);
	LIST_REMOVE(comm, node);
	if (LIST_EMPTY(&open_comms))
		owner = 0;
	pthread_mutex_unlock(&lock);
}
