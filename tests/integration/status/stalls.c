#include "stalls.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "include/anvil/device.h"
#include "plugin/diag/monitor.h"
#include "plugin/engine/proxy/state.h"
#include "plugin/util/system.h"

const char *tool(int expected_status, const char *format, ...)
{
	static _Thread_local char output[1 << 17];
	char line[1024] = "exec 2>&1; \"$TOOL\" ";
	va_list args;
	va_start(args, format);
	vsnprintf(line + strlen(line), sizeof(line) - strlen(line), format, args);
	va_end(args);
	FILE *pipe = popen(line, "r");
	CHECK(pipe);
	output[fread(output, 1, sizeof(output) - 1, pipe)] = '\0';
	int status = pclose(pipe);
	if (!WIFEXITED(status) || WEXITSTATUS(status) != expected_status)
		FAIL("`%s` ended with wait status %#x, not exit status %d:\n%s", line, status, expected_status, output);
	return output;
}

const char *status_showing(const char *part)
{
	for (double since = test_seconds();; test_sleep_us(1000)) {
		const char *text = tool(0, "status --deadline %d %d", TEST_TIMEOUT_SECONDS, getpid());
		if (strstr(text, part))
			return text;
		if (test_seconds() - since > TEST_TIMEOUT_SECONDS)
			FAIL("the status does not show \"%s\":\n%s", part, text);
	}
}

int count_of(const char *text, const char *part)
{
	int count = 0;
	for (; (text = strstr(text, part)); text++)
		count++;
	return count;
}

struct test_fixture status_fixture(struct test_rank *self, int contexts, bool from_malloc)
{
	anvil_log_to(test_logger);
	return test_fixture_create(
		self, (struct test_fixture_config){WINDOW_BYTES, from_malloc, contexts, 16, 2, .queue_depth = 4});
}

void shorten_timeout(struct anvil_comm *comm)
{
	anvil_monitor_remove(&comm->watched);
	/* So that all its waits are equally old, however long they took to start. */
	struct anvil_context_group *group = &LIST_FIRST(&comm->contexts)->group;
	free(group->watches);
	group->watches = NULL;
	anvil_proxy_lock(comm->proxy);
	comm->state.settings.timeout = 100 * ANVIL_MS;
	anvil_proxy_unlock(comm->proxy);
	CHECK_OK(anvil_monitor_add(&comm->watched));
}

unsigned recorded_waits(struct anvil_context *context, uint32_t index)
{
	const struct anvil_dev_state *state = anvil_contexts_part(&context->group, context->group.states, index);
	unsigned count = 0;
	for (const struct anvil_dev_wait_record *record = state->waits; record < state->waits + ANVIL_WAIT_RECORDS;
	     record++)
		count += __atomic_load_n(&record->owner, __ATOMIC_ACQUIRE) ==
			 ANVIL_WAIT_TAG(__atomic_load_n(&record->cell, __ATOMIC_ACQUIRE));
	return count;
}

static int wait_as_told(const struct waiter *waiter)
{
	switch (waiter->kind) {
	case FOR_SIGNAL:
		return anvil_dev_signal_wait(waiter->dev, ANVIL_THREAD, waiter->index, waiter->goal);
	case FOR_COUNTER:
		return anvil_dev_counter_wait(waiter->dev, ANVIL_THREAD, waiter->index, waiter->goal);
	case FOR_WORD:
		return anvil_dev_signal_wait_at(waiter->dev, ANVIL_THREAD, waiter->window, waiter->index, waiter->goal);
	case IN_BARRIER:
		return anvil_dev_barrier(waiter->dev, ANVIL_THREAD, waiter->index);
	default:
		return anvil_dev_flush(waiter->dev, ANVIL_THREAD);
	}
}

static void *run_waiter(void *argument)
{
	struct waiter *waiter = argument;
	waiter->status = wait_as_told(waiter);
	return NULL;
}

void waiter_start(struct waiter *waiter)
{
	CHECK_OK(pthread_create(&waiter->thread, NULL, run_waiter, waiter));
}

int waiter_join(struct waiter *waiter)
{
	CHECK_OK(pthread_join(waiter->thread, NULL));
	return waiter->status;
}
