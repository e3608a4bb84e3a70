#include "plugin/engine/refusal.h"

#include <inttypes.h>
#include <stdio.h>

#define U64 "%" PRIu64

static uint64_t serial_of(const struct anvil_dev_report *report)
{
	return report->window & ~ANVIL_WINDOW_RETIRED;
}

static void describe_range(char *text, size_t size, const struct anvil_dev_report *report, int owner)
{
	if (!report->window)
		snprintf(text, size,
			 "a range at offset " U64
			 " of a window that is null or was deregistered. Use a registered window",
			 report->offset);
	else
		snprintf(text, size,
			 "a range of " U64 " bytes at offset " U64 " of window " U64 ", which has " U64
			 " bytes on rank %d. Keep the range inside the window",
			 report->size, report->offset, serial_of(report), report->limit, owner);
}

static void describe_index(char *text, size_t size, const struct anvil_dev_report *report, const char *what)
{
	char data[96] = "";
	if (report->window)
		snprintf(data, sizeof(data), " with data for offset " U64 " of window " U64, report->size,
			 serial_of(report));
	/* Where there are no counters, a stock kernel's index does not reach the host. */
	if (!report->limit)
		snprintf(text, size, "a %s%s, but the context has 0 %ss. Create it with more", what, data, what);
	else
		snprintf(text, size, "%s " U64 "%s, but the context has " U64 " %ss. Create it with more", what,
			 report->offset, data, report->limit, what);
}

static void describe_refusal(char *text, size_t size, const struct anvil_dev_report *report, int rank)
{
	switch (report->error) {
	case ANVIL_DEV_BAD_PEER:
		snprintf(text, size, "peer %d, but there are " U64 " ranks. Name a rank of the connection",
			 report->peer, report->limit);
		break;
	case ANVIL_DEV_BAD_LOCAL_RANGE:
		describe_range(text, size, report, rank);
		break;
	case ANVIL_DEV_BAD_REMOTE_RANGE:
		describe_range(text, size, report, report->peer);
		break;
	case ANVIL_DEV_BAD_SIGNAL:
		describe_index(text, size, report, "signal");
		break;
	case ANVIL_DEV_BAD_SIGNAL_ADDRESS:
		snprintf(text, size,
			 "a signal at offset " U64 " of window " U64 ", which has " U64
			 " bytes on rank %d. Keep it inside the window, at an address that is a multiple of 8",
			 report->offset, serial_of(report), report->limit, report->peer < 0 ? rank : report->peer);
		break;
	case ANVIL_DEV_BAD_COUNTER:
		describe_index(text, size, report, "counter");
		break;
	case ANVIL_DEV_BAD_BARRIER:
		snprintf(text, size, "barrier " U64 ", but a context has " U64 " barriers. Use more contexts",
			 report->offset, report->limit);
		break;
	case ANVIL_DEV_BAD_VALUE_SIZE:
		snprintf(text, size, "a value of " U64 " bytes. Put 1 to 8, or put from a window", report->size);
		break;
	case ANVIL_DEV_BAD_DESCRIPTOR:
		snprintf(
			text, size,
			"an operation on rank %d by a malformed descriptor. Build the kernel with the headers of the NCCL "
			"that runs it, or set NCCL_GIN_TYPE=2 and NCCL_RMA_PLUGIN=anvil",
			report->peer);
		break;
	case ANVIL_DEV_BAD_OPCODE:
		snprintf(
			text, size,
			"a malformed work request, of opcode 0x%02x. Look for a stray write, or a queue that was overrun",
			(unsigned)report->offset);
		break;
	case ANVIL_DEV_BAD_KEY:
		snprintf(text, size,
			 "memory under the key 0x%08x, which is not known. Use a window of this communicator",
			 (unsigned)report->offset);
		break;
	case ANVIL_DEV_QUEUE_OVERRUN:
		snprintf(text, size,
			 U64 " work requests at once in a queue of " U64
			     ". Raise ginQueueDepth, or leave out ncclGinOptFlagsMaySkipCreditCheck",
			 report->size, report->limit);
		break;
	case ANVIL_DEV_NOT_CONNECTED:
		snprintf(text, size,
			 "rank %d, but only ranks a multiple of " U64
			 " apart are connected. Ask for NCCL_GIN_CONNECTION_FULL",
			 report->peer, report->limit);
		break;
	case ANVIL_DEV_UNMAPPED:
		snprintf(text, size,
			 "memory that rank %d has deregistered. Keep a window registered while peers read it",
			 report->peer);
		break;
	case ANVIL_DEV_STALE_WINDOW:
		snprintf(text, size,
			 U64
			 " bytes at offset " U64 " of window " U64
			 ", which was deregistered. Keep a window registered until the kernels that use it have ended",
			 report->size, report->offset, serial_of(report));
		break;
	default:
		snprintf(text, size,
			 "a window that is deregistered, or not this communicator's (status %u). Use a registered one",
			 report->error);
	}
}

int anvil_refuse(const char *asker, int rank, const struct anvil_dev_report *report)
{
	char text[ANVIL_MESSAGE_BYTES / 2];
	describe_refusal(text, sizeof(text), report, rank);
	return anvil_fail_quietly(-EINVAL, "%s asked for %s.", asker, text);
}

void anvil_report_fail(struct anvil_sticky_error *error, int rank, uint32_t context,
		       const struct anvil_dev_report *report)
{
	if (report->error == ANVIL_DEV_ABORTED) {
		anvil_sticky_fail(error, -ECANCELED, "rank %d, context %u: a kernel's wait was aborted", rank, context);
	} else if (report->error == ANVIL_DEV_ENGINE_FAILED) {
		anvil_sticky_fail(error, -EIO,
				  "rank %d, context %u: the copy ring to rank %d has failed. Destroy the communicator.",
				  rank, context, report->peer);
	} else if (report->error == ANVIL_DEV_SOURCE_CHANGED) {
		anvil_sticky_fail(
			error, -EINVAL,
			"rank %d, context %u, peer %d: the source of a put, " U64 " bytes at offset " U64
			" of window " U64
			", was overwritten before its flush or counter. Flush, or wait for the put's counter, before "
			"writing there.",
			rank, context, report->peer, report->size, report->offset, serial_of(report));
	} else {
		char peer[32] = "";
		if (report->peer >= 0 && report->error != ANVIL_DEV_BAD_PEER)
			snprintf(peer, sizeof(peer), ", peer %d", report->peer);
		int err = anvil_refuse("a kernel", rank, report);
		anvil_sticky_fail(error, err, "rank %d, context %u%s: %s", rank, context, peer, anvil_error_message());
	}
}
