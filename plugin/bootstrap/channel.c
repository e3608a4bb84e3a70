#include "plugin/bootstrap/channel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "plugin/util/system.h"

#define MAX_TRIES 100
#define HEADER_BYTES sizeof(struct anvil_mesh_frame_header)
static_assert(offsetof(struct anvil_frame, body) == offsetof(struct anvil_frame, header) + HEADER_BYTES,
	      "a frame is sent as one piece");

struct anvil_parcel {
	struct anvil_parcel *next;
	struct anvil_frame *frame;
};

union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int) * ANVIL_MAX_SHARED_FDS)];
};

/* After a failed call: pauses and returns true if errno tells of a shortage, until `*tries`, from 0, is too many. */
static bool shortage_may_pass(unsigned *tries)
{
	if ((errno != ENOMEM && errno != ENOBUFS) || ++*tries == MAX_TRIES)
		return false;
	anvil_sleep(ANVIL_MS);
	return true;
}

void *anvil_realloc_retrying(void *memory, size_t bytes)
{
	void *moved;
	for (unsigned tries = 0; !(moved = realloc(memory, bytes)) && shortage_may_pass(&tries);) {
	}
	return moved;
}

struct anvil_frame *anvil_frame_create(enum anvil_frame_type type, uint64_t round, const void *body, size_t bytes)
{
	struct anvil_frame *frame = anvil_realloc_retrying(NULL, sizeof(*frame) + bytes);
	if (!frame)
		return NULL;
	frame->references = 1;
	frame->header = (struct anvil_mesh_frame_header){.type = type, .round = round, .bytes = bytes};
	if (body)
		memcpy(frame->body, body, bytes);
	return frame;
}

void anvil_frame_release(struct anvil_frame *frame)
{
	if (!frame || --frame->references)
		return;
	for (uint32_t i = 0; i < frame->header.nfds; i++)
		close(frame->fds[i]);
	free(frame);
}

static unsigned char *wire_bytes(struct anvil_frame *frame)
{
	return (unsigned char *)frame + offsetof(struct anvil_frame, header);
}

static void drop_first_parcel(struct anvil_channel *channel)
{
	struct anvil_parcel *parcel = channel->outgoing;
	channel->outgoing = parcel->next;
	channel->sent = 0;
	anvil_frame_release(parcel->frame);
	free(parcel);
}

/* The descriptors travel with the first byte. */
static ssize_t send_from(int fd, struct anvil_frame *frame, size_t offset)
{
	struct iovec rest = {wire_bytes(frame) + offset, HEADER_BYTES + frame->header.bytes - offset};
	struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
	union control control;
	size_t fd_bytes = sizeof(int) * frame->header.nfds;
	if (fd_bytes && !offset) {
		memset(&control, 0, sizeof(control));
		control.header.cmsg_len = CMSG_LEN(fd_bytes);
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(control.space + CMSG_LEN(0), frame->fds, fd_bytes);
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(fd_bytes);
	}
	ssize_t sent;
	for (unsigned tries = 0; (sent = sendmsg(fd, &message, MSG_NOSIGNAL)) < 0 && shortage_may_pass(&tries);) {
	}
	return sent;
}

void anvil_channel_flush(struct anvil_channel *channel)
{
	while (channel->outgoing && channel->socket.fd >= 0) {
		struct anvil_frame *frame = channel->outgoing->frame;
		ssize_t sent = channel->send_error ? 0 : send_from(channel->socket.fd, frame, channel->sent);
		channel->throttled = sent < 0 && errno == ETOOMANYREFS;
		if (sent >= 0) {
			channel->sent += (size_t)sent;
		} else if (errno == EAGAIN || channel->throttled) {
			return;
		} else {
			channel->send_error = -errno;
			/* Whatever the cause, receiving must now come to an end as well. */
			shutdown(channel->socket.fd, SHUT_RDWR);
		}
		if (channel->send_error || channel->sent == HEADER_BYTES + frame->header.bytes)
			drop_first_parcel(channel);
	}
}

int anvil_channel_send(struct anvil_channel *channel, struct anvil_frame *frame)
{
	struct anvil_parcel *parcel = anvil_realloc_retrying(NULL, sizeof(*parcel));
	if (!parcel)
		return -ENOMEM;
	*parcel = (struct anvil_parcel){.frame = frame};
	frame->references++;
	struct anvil_parcel **end = &channel->outgoing;
	while (*end)
		end = &(*end)->next;
	*end = parcel;
	anvil_channel_flush(channel);
	return 0;
}

static int keep_descriptors(struct anvil_frame *frame, const struct msghdr *message, const union control *control)
{
	int err = message->msg_flags & MSG_CTRUNC ? -EMFILE : 0;
	if (!message->msg_controllen || control->header.cmsg_type != SCM_RIGHTS)
		return err;
	for (size_t at = CMSG_LEN(0); at < control->header.cmsg_len; at += sizeof(int)) {
		int fd;
		memcpy(&fd, control->space + at, sizeof(fd));
		if (frame->header.nfds < ANVIL_MAX_SHARED_FDS) {
			frame->fds[frame->header.nfds++] = fd;
		} else {
			close(fd);
			err = -EPROTO;
		}
	}
	return err;
}

/* Reads into `chunk`, which lies at `start` of the frame on the wire, until it is full. */
static int receive_chunk(struct anvil_channel *channel, void *chunk, size_t start, size_t bytes)
{
	for (unsigned tries = 0; channel->received < start + bytes;) {
		size_t done = channel->received - start;
		struct iovec rest = {(char *)chunk + done, bytes - done};
		union control control;
		struct msghdr message = {
			.msg_iov = &rest, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof(control)};
		ssize_t received = recvmsg(channel->socket.fd, &message, MSG_CMSG_CLOEXEC);
		if (received < 0 && shortage_may_pass(&tries))
			continue;
		if (received < 0)
			return -errno;
		if (!received)
			return channel->send_error ? channel->send_error : -ECONNRESET;
		channel->received += (size_t)received;
		int err = keep_descriptors(channel->incoming, &message, &control);
		if (err)
			return err;
	}
	return 0;
}

static int receive_header(struct anvil_channel *channel)
{
	if (!channel->incoming && !(channel->incoming = anvil_frame_create(ANVIL_FRAME_BYE, 0, NULL, 0)))
		return -ENOMEM;
	int err = receive_chunk(channel, &channel->announced, 0, HEADER_BYTES);
	if (err)
		return err;
	if (!anvil_frame_header_valid(&channel->announced))
		return -EPROTO;
	struct anvil_frame *grown =
		anvil_realloc_retrying(channel->incoming, sizeof(*grown) + channel->announced.bytes);
	if (!grown)
		return -ENOMEM;
	channel->incoming = grown;
	return 0;
}

int anvil_channel_receive(struct anvil_channel *channel, struct anvil_frame **out)
{
	int err = channel->received < HEADER_BYTES ? receive_header(channel) : 0;
	if (!err)
		err = receive_chunk(channel, channel->incoming->body, HEADER_BYTES, channel->announced.bytes);
	if (err)
		return err;
	if (channel->incoming->header.nfds != channel->announced.nfds)
		return -EPROTO;
	*out = channel->incoming;
	(*out)->header = channel->announced;
	channel->incoming = NULL;
	channel->received = 0;
	return 0;
}

void anvil_channel_close(struct anvil_channel *channel)
{
	while (channel->outgoing)
		drop_first_parcel(channel);
	anvil_frame_release(channel->incoming);
	anvil_lifeline_drop(&channel->socket);
	*channel = (struct anvil_channel){.socket.fd = -1};
}
