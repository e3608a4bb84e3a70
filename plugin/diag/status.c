#include "plugin/diag/status.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "plugin/bootstrap/lifeline.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"

#define BACKLOG 16
#define MAX_CALLERS 4
#define TIMEOUT (5 * ANVIL_SECOND)

/* Lifelines, or a forked child would keep the name taken, and leave callers unanswered. */
static struct anvil_lifeline listener = {.fd = -1};
static struct caller {
	struct anvil_lifeline socket;
	uint64_t since;
} callers[MAX_CALLERS];

socklen_t anvil_status_address(const char *process, long pid, struct sockaddr_un *out)
{
	char path[64];
	struct stat pid_namespace;
	snprintf(path, sizeof(path), "%s/ns/pid", process);
	if (stat(path, &pid_namespace))
		pid_namespace.st_ino = 0;
	*out = (struct sockaddr_un){.sun_family = AF_UNIX};
	int length = snprintf(out->sun_path + 1, sizeof(out->sun_path) - 1, "gin-anvil/status/%llu/%ld",
			      (unsigned long long)pid_namespace.st_ino, pid);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

void anvil_status_open(void)
{
	for (int i = 0; i < MAX_CALLERS; i++)
		callers[i].socket.fd = -1;
	struct sockaddr_un address;
	socklen_t length = anvil_status_address("/proc/self", getpid(), &address);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd >= 0)
		anvil_lifeline_hold(&listener, fd);
	if (fd >= 0 && !bind(fd, (struct sockaddr *)&address, length) && !listen(fd, BACKLOG))
		return;
	anvil_info("`gin-anvil status` cannot reach this process: no socket @%s: %s", address.sun_path + 1,
		   strerror(errno));
	anvil_lifeline_drop(&listener);
}

void anvil_status_close(void)
{
	anvil_lifeline_drop(&listener);
	for (int i = 0; i < MAX_CALLERS; i++)
		anvil_lifeline_drop(&callers[i].socket);
}

static void admit(struct caller *caller)
{
	int fd = accept4(listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (fd < 0)
		return;
	anvil_lifeline_hold(&caller->socket, fd);
	caller->since = anvil_now();
	struct ucred peer;
	socklen_t size = sizeof(peer);
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) || peer.uid != geteuid())
		anvil_lifeline_drop(&caller->socket);
}

/* Returns the file, or null with the answer's error set. */
static FILE *write_answer(const struct anvil_status_question *question,
			  void (*write_report)(FILE *text, FILE *dumps, uint32_t most),
			  struct anvil_status_answer *answer)
{
	char *chars = NULL;
	size_t length = 0;
	int fd = memfd_create("gin-anvil-status", MFD_CLOEXEC);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "w"), *text = file ? open_memstream(&chars, &length) : NULL;
	bool whole = text;
	if (text) {
		write_report(text, question->dump ? file : NULL, question->most);
		answer->dump_bytes = (uint64_t)ftello(file);
		whole = !fclose(text) && fwrite(chars, 1, length, file) == length && !fflush(file) && !ferror(file);
	}
	answer->error = whole ? 0 : errno ? -errno : -EIO;
	free(chars);
	if (whole)
		return file;
	if (file)
		fclose(file);
	else if (fd >= 0)
		close(fd);
	return NULL;
}

/* A fresh socket has room for it. A caller that has gone loses only its answer. */
static void send_answer(int socket, struct anvil_status_answer answer, FILE *file)
{
	struct iovec body = {&answer, sizeof(answer)};
	struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1};
	union anvil_status_control control = {.space = {0}};
	if (file) {
		int fd = fileno(file);
		control.header.cmsg_len = CMSG_LEN(sizeof(fd));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(control.space + CMSG_LEN(0), &fd, sizeof(fd));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	sendmsg(socket, &message, MSG_NOSIGNAL);
}

static void serve(struct caller *caller, void (*write_report)(FILE *text, FILE *dumps, uint32_t most))
{
	struct anvil_status_question question;
	ssize_t received = recv(caller->socket.fd, &question, sizeof(question), 0);
	if (received < 0 && errno == EAGAIN && anvil_now() - caller->since < TIMEOUT)
		return;
	if (received > 0) {
		struct anvil_status_answer answer = {ANVIL_STATUS_VERSION, -EPROTO, 0};
		bool understood = received == sizeof(question) && question.version == ANVIL_STATUS_VERSION;
		FILE *file = understood ? write_answer(&question, write_report, &answer) : NULL;
		send_answer(caller->socket.fd, answer, file);
		if (file)
			fclose(file);
	}
	anvil_lifeline_drop(&caller->socket);
}

void anvil_status_serve(void (*write_report)(FILE *text, FILE *dumps, uint32_t most))
{
	bool listening = listener.fd >= 0;
	for (struct caller *caller = callers; caller < callers + MAX_CALLERS; caller++) {
		if (listening && caller->socket.fd < 0) {
			admit(caller);
			listening = false;
		}
		if (caller->socket.fd >= 0)
			serve(caller, write_report);
	}
}
