#include "process.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "plugin/util/log.h"
#include "plugin/util/system.h"

/* A tracer such as strace stops a process for moments only, so it is worth a short try. */
#define DEADLINE_IF_TRACED ANVIL_SECOND

struct process {
	long pid;
	char folder[32];
	char state;
	unsigned long user;
	long inner_pid; /* in its own namespace */
	bool nested;
};

static void read_field(struct process *process, char *line)
{
	char *value = strchr(line, '\t'), *last = strrchr(line, '\t');
	if (!value)
		return;
	if (!strncmp(line, "State:", 6)) {
		process->state = value[1];
	} else if (!strncmp(line, "Uid:", 4)) {
		/* The real one comes first. */
		value = strchr(value + 1, '\t');
		process->user = value ? strtoul(value, NULL, 10) : process->user;
	} else if (!strncmp(line, "Tgid:", 5) || !strncmp(line, "NStgid:", 7)) {
		process->inner_pid = strtol(last, NULL, 10);
		process->nested = last != value;
	}
}

static int look_up(long pid, struct process *process)
{
	*process = (struct process){.pid = pid, .user = geteuid(), .inner_pid = pid};
	char path[64], line[256];
	snprintf(process->folder, sizeof(process->folder), "/proc/%ld", pid);
	snprintf(path, sizeof(path), "%s/status", process->folder);
	FILE *file = fopen(path, "re");
	if (!file)
		return errno == ENOENT ? anvil_fail_quietly(-ESRCH, "there is no process %ld", pid)
				       : anvil_fail_quietly(-EIO, "cannot read %s: %s", path, strerror(errno));
	while (fgets(line, sizeof(line), file))
		read_field(process, line);
	fclose(file);
	return 0;
}

static bool in_other_network(const struct process *process)
{
	char path[64];
	struct stat ours, theirs;
	snprintf(path, sizeof(path), "%s/ns/net", process->folder);
	return !stat("/proc/self/ns/net", &ours) && !stat(path, &theirs) && ours.st_ino != theirs.st_ino;
}

/* False too if that cannot be known. */
static bool lacks_plugin(const struct process *process)
{
	char path[64], line[4200];
	snprintf(path, sizeof(path), "%s/maps", process->folder);
	FILE *maps = fopen(path, "re");
	if (!maps)
		return false;
	bool found = false;
	while (!found && fgets(line, sizeof(line), maps))
		found = strstr(line, "gin-anvil.so");
	fclose(maps);
	return !found;
}

static int explain_refusal(const struct process *process)
{
	long pid = process->pid;
	if (process->state == 'Z')
		return anvil_fail_quietly(-ESRCH, "process %ld has ended", pid);
	if (lacks_plugin(process))
		return anvil_fail_quietly(-ENOENT,
					  "process %ld has not loaded gin-anvil. Name a rank rather than its launcher, "
					  "and see that it runs with NCCL_GIN_PLUGIN=anvil.",
					  pid);
	if (in_other_network(process))
		return anvil_fail_quietly(
			-ENOENT, "process %ld is in another network namespace. Run this in its container.", pid);
	return anvil_fail_quietly(
		-ENOENT,
		"process %ld has no communicator of gin-anvil's: it has not connected one yet, or has "
		"closed them all. If it should have one, see its log with NCCL_DEBUG=INFO.",
		pid);
}

static int refuse_stopped(const struct process *process)
{
	return anvil_fail_quietly(-EAGAIN, "process %ld is stopped%s, and cannot answer. %s", process->pid,
				  process->state == 't' ? " by a debugger" : "",
				  process->state == 't' ? "Let it continue." : "Send it SIGCONT.");
}

/* `cause` is an errno, or 0 if the other side has closed. */
static int explain_silence(long pid, int cause, uint64_t deadline)
{
	struct process process;
	int err = look_up(pid, &process);
	if (err)
		return err;
	if (process.state == 'T' || process.state == 't')
		return refuse_stopped(&process);
	if (cause == EAGAIN)
		return anvil_fail_quietly(
			-ETIMEDOUT,
			"process %ld has not answered in %g s. Raise --deadline, or see in a debugger "
			"what its thread anvil-status is doing.",
			pid, (double)deadline / ANVIL_SECOND);
	if (cause == ECONNREFUSED)
		return explain_refusal(&process);
	return anvil_fail_quietly(-EIO, "process %ld gave no answer: %s. Try again.", pid,
				  cause ? strerror(cause) : "it has closed the connection");
}

static int receive(int socket, long pid, uint64_t deadline, int *file, uint64_t *dump_bytes)
{
	struct anvil_status_answer answer = {0};
	union anvil_status_control control = {.space = {0}};
	struct iovec body = {&answer, sizeof(answer)};
	struct msghdr message = {
		.msg_iov = &body, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof(control)};
	ssize_t received = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
	if (received <= 0)
		return explain_silence(pid, received ? errno : 0, deadline);
	if (answer.version != ANVIL_STATUS_VERSION)
		return anvil_fail_quietly(-EPROTO,
					  "process %ld has another release of gin-anvil. Use that one's command.", pid);
	if (answer.error || control.header.cmsg_len != CMSG_LEN(sizeof(*file)))
		return anvil_fail_quietly(-EIO, "process %ld could not pass its report: %s", pid,
					  strerror(answer.error ? -answer.error : EMFILE));
	memcpy(file, control.space + CMSG_LEN(0), sizeof(*file));
	*dump_bytes = answer.dump_bytes;
	return 0;
}

static int put_question(int socket, const struct process *process, const struct anvil_status_question *question,
			uint64_t deadline)
{
	struct timeval limit = {(time_t)(deadline / ANVIL_SECOND), (suseconds_t)(deadline % ANVIL_SECOND / ANVIL_US)};
	struct sockaddr_un address;
	socklen_t length =
		anvil_status_address(process->nested ? process->folder : "/proc/self", process->inner_pid, &address);
	struct ucred peer;
	socklen_t size = sizeof(peer);
	if (setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) ||
	    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) ||
	    connect(socket, (struct sockaddr *)&address, length) ||
	    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return explain_silence(process->pid, errno, deadline);
	if (peer.uid != geteuid())
		return anvil_fail_quietly(-EPERM,
					  "the socket @%s of process %ld is held by user %u, and is not believed",
					  address.sun_path + 1, process->pid, peer.uid);
	if (send(socket, question, sizeof(*question), MSG_NOSIGNAL) < 0)
		return explain_silence(process->pid, errno, deadline);
	return 0;
}

int process_ask(long pid, const struct anvil_status_question *question, uint64_t deadline, int *file,
		uint64_t *dump_bytes)
{
	struct process process;
	int err = look_up(pid, &process);
	if (err)
		return err;
	if (process.user != geteuid())
		return anvil_fail_quietly(
			-EPERM, "process %ld belongs to user %lu, and answers no other. Run this as that user.", pid,
			process.user);
	if (process.state == 'T')
		return refuse_stopped(&process);
	if (process.state == 't')
		deadline = ANVIL_MIN(deadline, DEADLINE_IF_TRACED);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return anvil_fail_quietly(-EIO, "cannot make a socket: %s", strerror(errno));
	if (!(err = put_question(fd, &process, question, deadline)))
		err = receive(fd, pid, deadline, file, dump_bytes);
	close(fd);
	return err;
}
