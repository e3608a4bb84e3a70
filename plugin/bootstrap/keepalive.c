#include "plugin/bootstrap/keepalive.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "plugin/util/system.h"

#define MIN_SILENCE (2 * ANVIL_SECOND)
#define MAX_PROBE_SECONDS 30
/* By default the kernel retransmits for a little longer than this. */
#define KERNEL_TIMEOUT (600 * ANVIL_SECOND)

static uint64_t silence_limit(uint64_t timeout)
{
	return ANVIL_MAX(MIN_SILENCE, timeout / 4 * 3);
}

static void set_option(int fd, int name, uint64_t value)
{
	setsockopt(fd, IPPROTO_TCP, name, &(int){(int)value}, sizeof(int));
}

void anvil_keepalive_start(int fd, uint64_t timeout)
{
	const uint64_t limit = silence_limit(timeout);
	const uint64_t probe_seconds = ANVIL_MAX(1, ANVIL_MIN(timeout / 8 / ANVIL_SECOND, MAX_PROBE_SECONDS));
	set_option(fd, TCP_KEEPIDLE, probe_seconds);
	set_option(fd, TCP_KEEPINTVL, probe_seconds);
	/* The kernel must not give up first. The longest user timeout lifts its own limits. */
	if (limit > KERNEL_TIMEOUT)
		set_option(fd, TCP_USER_TIMEOUT, INT32_MAX);
	else
		set_option(fd, TCP_KEEPCNT, limit / ANVIL_SECOND / probe_seconds);
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

uint64_t anvil_keepalive_interval(uint64_t timeout)
{
	return ANVIL_MIN(silence_limit(timeout) / 8, ANVIL_SECOND);
}

/*
 * Acknowledgements would not do: while data waits behind a closed window this end sends no keepalive, and its probes
 * of the window come up to two minutes apart. But the peer's keepalives go on, and count as segments.
 */
bool anvil_keepalive_expired(struct anvil_keepalive *keepalive, int fd, uint64_t timeout)
{
	struct tcp_info info = {0};
	if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}))
		return false;
	/* That age serves as the clock, so that the probes and the limit go by the same. */
	const int32_t silent_ms = (int32_t)(info.tcpi_last_ack_recv - keepalive->ack_age);
	if (keepalive->sampled && info.tcpi_segs_in == keepalive->segments && silent_ms >= 0)
		return (uint64_t)silent_ms * ANVIL_MS >= silence_limit(timeout);
	*keepalive = (struct anvil_keepalive){true, info.tcpi_segs_in, info.tcpi_last_ack_recv};
	return false;
}
