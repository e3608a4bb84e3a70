#include "plugin/diag/trace.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "devicelib/common/op.h"
#include "plugin/diag/trace_file.h"
#include "plugin/engine/comm_state.h"
#include "plugin/util/wait.h"

#define U64 "%" PRIu64
/* The format counts microseconds. */
#define WHEN "\"pid\":%u,\"tid\":%u,\"ts\":" U64 ".%03u"

/* How long to wait for a rank that is writing the file, and may be stopped: at the ends of a trace, and on the way. */
#define FILE_TIMEOUT (10 * ANVIL_SECOND)
#define BRIEF_TIMEOUT (200 * ANVIL_MS)

struct writer {
	struct anvil_trace buffer;
	uint64_t saved;
	int rank;
	unsigned track; /* the format's process id */
	pid_t process;
	struct writer *next;
	struct anvil_trace_file file;
	struct anvil_trace_event events[];
};

/* Guards the list and its files. Taken before a buffer's locks. */
static pthread_mutex_t traces_lock = PTHREAD_MUTEX_INITIALIZER;
static struct writer *traces;
/* The last process to open a trace. In a child of fork(), the lock may be held by a thread that is not there. */
static _Atomic pid_t tracing_process;

/* Our messages need no more of JSON's escapes than this. */
static const char *quotable(const char *text, char *out, size_t size)
{
	snprintf(out, size, "%s", text);
	for (char *at = out; *at; at++)
		if (*at == '"' || *at == '\\' || *at < ' ' || *at > '~')
			*at = '\'';
	return out;
}

/* `rest` closes the entry. */
static void add_timed(struct writer *trace, char phase, uint64_t time, const char *name, const char *rest)
{
	/* Another host's clock may be behind the origin. */
	uint64_t since = (int64_t)(time - trace->file.origin) > 0 ? time - trace->file.origin : 0;
	anvil_trace_file_add(&trace->file, "{\"ph\":\"%c\"," WHEN ",\"name\":\"%s\",%s}", phase, trace->track,
			     trace->track, since / 1000, (unsigned)(since % 1000), name, rest);
}

static void name_event(const struct anvil_trace_event *event, char *out, size_t size)
{
	const char *what = event->flags & (ANVIL_ACTION_INCREMENT | ANVIL_ACTION_ADD) ? "signal to" : "flush to";
	if (event->verb != ANVIL_VERB_NONE)
		what = event->verb == ANVIL_VERB_GET ? "get from" : "put to";
	snprintf(out, size, "%s rank %u", what, event->peer);
}

/* Returns the end of the text. */
static char *describe_event(const struct anvil_trace_event *event, char *at)
{
	at += sprintf(at, "\"context\":%u,\"peer\":%u,\"bytes\":" U64, event->context, event->peer, event->bytes);
	if (event->verb == ANVIL_VERB_PUT || event->verb == ANVIL_VERB_GET)
		at += sprintf(at, ",\"local_window\":%u,\"local_offset\":" U64, event->local_window,
			      event->local_offset);
	if (event->verb != ANVIL_VERB_NONE)
		at += sprintf(at, ",\"remote_window\":%u,\"remote_offset\":" U64, event->remote_window,
			      event->remote_offset);
	if (event->flags & (ANVIL_ACTION_INCREMENT | ANVIL_ACTION_ADD)) {
		if (event->flags & ANVIL_ACTION_AT_ADDRESS)
			at += sprintf(at, ",\"signal_window\":%u,\"signal_offset\":" U64, event->signal_window,
				      event->signal);
		else
			at += sprintf(at, ",\"signal\":" U64, event->signal);
		at += sprintf(at, ",\"adds\":" U64 ",\"weak\":%s",
			      event->flags & ANVIL_ACTION_INCREMENT ? 1 : event->operand,
			      event->flags & ANVIL_ACTION_WEAK ? "true" : "false");
	}
	if (event->flags & ANVIL_ACTION_COUNT)
		at += sprintf(at, ",\"counter\":%u", event->counter);
	return event->discarded ? stpcpy(at, ",\"discarded\":true") : at;
}

/* Operations overlap without nesting, which only the format's asynchronous events may. */
static void add_event(struct writer *trace, uint64_t number)
{
	const struct anvil_trace_event *event = &trace->events[number % trace->buffer.limit];
	char name[32], rest[640];
	name_event(event, name, sizeof(name));
	char *after_id = rest + sprintf(rest, "\"cat\":\"gin\",\"id2\":{\"local\":\"0x%" PRIx64 "\"}", number);
	stpcpy(describe_event(event, stpcpy(after_id, ",\"args\":{")), "}");
	add_timed(trace, 'b', event->taken, name, rest);
	*after_id = 0;
	add_timed(trace, 'e', ANVIL_MAX(event->completed, event->taken), name, rest);
}

/* Returns how many it could not keep. */
static uint64_t add_events(struct writer *trace)
{
	pthread_mutex_lock(&trace->buffer.lock);
	uint64_t first = trace->buffer.recorded - ANVIL_MIN(trace->buffer.recorded - trace->saved, trace->buffer.limit);
	uint64_t dropped = first - trace->saved;
	if (dropped) {
		char name[64], rest[64];
		snprintf(name, sizeof(name), U64 " earlier operations were dropped", dropped);
		snprintf(rest, sizeof(rest), "\"s\":\"p\",\"args\":{\"dropped\":" U64 "}", dropped);
		add_timed(trace, 'i',
			  first < trace->buffer.recorded ? trace->events[first % trace->buffer.limit].taken
							 : anvil_now(),
			  name, rest);
	}
	for (; first < trace->buffer.recorded; first++)
		add_event(trace, first);
	trace->saved = trace->buffer.recorded;
	pthread_mutex_unlock(&trace->buffer.lock);
	return dropped;
}

static void save(struct writer *trace, const char *reason, uint64_t timeout)
{
	uint64_t dropped = 0;
	int err = anvil_trace_file_begin(&trace->file, timeout);
	if (err == -EAGAIN && timeout == BRIEF_TIMEOUT)
		return;
	if (!err) {
		char text[ANVIL_MESSAGE_BYTES];
		if (reason)
			add_timed(trace, 'i', anvil_now(), quotable(reason, text, sizeof(text)), "\"s\":\"p\"");
		dropped = add_events(trace);
		err = anvil_trace_file_end(&trace->file);
	}
	if (err)
		anvil_warn("rank %d: cannot add to the trace: %s. Give " ANVIL_SETTING_PREFIX
			   "TRACE a file with more room, or lower " ANVIL_SETTING_PREFIX "TRACE_LIMIT.",
			   trace->rank, strerror(-err));
	else if (dropped)
		anvil_info("rank %d: the trace lacks " U64 " earlier operations. " ANVIL_SETTING_PREFIX
			   "TRACE_LIMIT keeps more.",
			   trace->rank, dropped);
}

static int add_track(struct writer *trace, int nranks)
{
	int err = anvil_trace_file_begin(&trace->file, FILE_TIMEOUT);
	if (err)
		return err;
	char host[HOST_NAME_MAX + 1] = "", text[sizeof(host)];
	gethostname(host, sizeof(host) - 1);
	/* No other rank's first entry is at this place, whatever its host, process and communicator. */
	trace->track = (unsigned)(trace->file.end % INT_MAX);
	anvil_trace_file_add(&trace->file,
			     "{\"ph\":\"M\",\"pid\":%u,\"name\":\"process_name\",\"args\":{\"name\":\"rank %d of %d "
			     "(%s, process %d)\"}}",
			     trace->track, trace->rank, nranks, quotable(host, text, sizeof(text)), trace->process);
	anvil_trace_file_add(&trace->file,
			     "{\"ph\":\"M\",\"pid\":%u,\"name\":\"process_sort_index\",\"args\":{\"sort_index\":%d}}",
			     trace->track, trace->rank);
	return anvil_trace_file_end(&trace->file);
}

static int start(struct writer *trace, const char *path, int nranks)
{
	int err = anvil_trace_file_open(&trace->file, path, FILE_TIMEOUT);
	if (!err && (err = add_track(trace, nranks)))
		anvil_trace_file_close(&trace->file);
	return err;
}

struct anvil_trace *anvil_trace_open(int rank, int nranks, const struct anvil_settings *settings)
{
	char path[PATH_MAX];
	if (!anvil_setting_text("TRACE", path, sizeof(path)))
		return NULL;
	struct writer *trace = calloc(1, sizeof(*trace) + settings->trace_limit * sizeof(*trace->events));
	if (!trace) {
		anvil_warn("rank %d: there will be no trace: no host memory for " U64
			   " operations. Lower " ANVIL_SETTING_PREFIX "TRACE_LIMIT.",
			   rank, settings->trace_limit);
		return NULL;
	}
	trace->rank = rank;
	trace->process = getpid();
	trace->buffer = (struct anvil_trace){
		.lock = PTHREAD_MUTEX_INITIALIZER, .limit = settings->trace_limit, .events = trace->events};
	int err = start(trace, path, nranks);
	if (err) {
		anvil_warn("rank %d: there will be no trace: cannot write %s: %s. Give " ANVIL_SETTING_PREFIX
			   "TRACE a regular file in a folder that you may write to.",
			   rank, path, strerror(-err));
		free(trace);
		return NULL;
	}
	anvil_sticky_set_hook(anvil_trace_save_all);
	pthread_mutex_lock(&traces_lock);
	tracing_process = trace->process;
	trace->next = traces;
	traces = trace;
	pthread_mutex_unlock(&traces_lock);
	return &trace->buffer;
}

void anvil_trace_close(struct anvil_trace *buffer)
{
	if (!buffer)
		return;
	struct writer *trace = ANVIL_CONTAINER_OF(buffer, struct writer, buffer);
	pthread_mutex_lock(&traces_lock);
	save(trace, NULL, FILE_TIMEOUT);
	ANVIL_UNLINK(traces, trace);
	pthread_mutex_unlock(&traces_lock);
	anvil_trace_file_close(&trace->file);
	free(trace);
}

static void save_traces(const char *reason, uint64_t timeout)
{
	if (tracing_process != getpid() || !anvil_lock_within(&traces_lock, timeout))
		return;
	for (struct writer *trace = traces; trace; trace = trace->next)
		if (trace->process == tracing_process)
			save(trace, reason, timeout);
	pthread_mutex_unlock(&traces_lock);
}

void anvil_trace_save_all(const char *reason)
{
	save_traces(reason, BRIEF_TIMEOUT);
}

/* Many programs exit without destroying their communicators. */
__attribute__((destructor)) static void save_at_exit(void)
{
	save_traces(NULL, FILE_TIMEOUT);
}
