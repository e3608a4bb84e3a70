#include "comm_state.h"

#include <stdarg.h>
#include <stdio.h>

#include "plugin/bootstrap/news.h"
#include "plugin/util/fault.h"

bool anvil_comm_spans_hosts(const struct anvil_comm_state *comm)
{
	for (int peer = 0; peer < comm->nranks; peer++)
		if (comm->peers[peer].locality == ANVIL_OTHER_HOST)
			return true;
	return false;
}

static void (*_Atomic error_hook)(const char *message);

void anvil_comm_poll_progress(const struct anvil_comm_state *comm, struct anvil_progress *progress, uint64_t tick,
			      bool waits, uint64_t mark)
{
	if (anvil_progress_poll(progress, tick, waits, mark))
		anvil_news_note_progress(anvil_bootstrap_news(comm->bootstrap), ANVIL_ENGINES);
}

void anvil_sticky_set_hook(void (*hook)(const char *message))
{
	error_hook = hook;
}

int anvil_sticky_fail(struct anvil_sticky_error *error, int code, const char *format, ...)
{
	if (atomic_exchange(&error->claimed, true)) {
		/* The caller counts on the error being there afterwards. */
		for (uint64_t since = anvil_now(); !error->code;)
			anvil_backoff(since);
		return anvil_sticky_check(error);
	}
	va_list args;
	va_start(args, format);
	vsnprintf(error->message, sizeof(error->message), format, args);
	va_end(args);
	bool is_fault = code != ANVIL_EXITING;
	(is_fault ? anvil_log_error : anvil_note_error)("%s", error->message);
	/* First, as a program that sees the error may end at once. */
	if (is_fault && error_hook)
		error_hook(error->message);
	/* Pairs with the load in anvil_sticky_check(), which then reads the message. */
	error->code = code;
	return code;
}

int anvil_sticky_check(const struct anvil_sticky_error *error)
{
	int code = error->code;
	return code ? anvil_fail_quietly(code, "%s", error->message) : 0;
}

int anvil_comm_alloc_fault(const struct anvil_comm_state *comm, size_t size)
{
	if (anvil_fault("alloc", comm->rank))
		return anvil_fail(-ENOMEM, "rank %d: cannot allocate %zu bytes", comm->rank, size);
	return 0;
}

int anvil_comm_alloc(struct anvil_comm_state *comm, size_t size, enum anvil_memory_kind kind, char **out)
{
	void *address;
	int err = anvil_comm_alloc_fault(comm, size);
	if (!err && !(err = comm->device->platform->alloc(comm->device, size, kind, &address)))
		*out = address;
	return err;
}
