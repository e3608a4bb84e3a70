/* gin-anvil status: the hang report of running processes. */
#include <limits.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "plugin/diag/format.h"
#include "plugin/util/system.h"
#include "process.h"
#include "tools/gin-anvil/command.h"

#define MAX_LINES 1000000

static const char help[] = "Usage: gin-anvil status [OPTION...] PID...\n"
			   "Show what a running process's kernels wait for, and which operations are unfinished.\n"
			   "\n"
			   "Options:\n"
			   "  --dump DIR           also write its rings to files in DIR, for `gin-anvil decode`\n"
			   "  --lines N            the most entries of each kind (default: 32)\n"
			   "  --deadline SECONDS   give up on a process that has not answered by then (default: 10)\n"
			   "  --help               print this\n";

struct request {
	const char *folder; /* or null */
	uint64_t lines, deadline;
};

static int write_ring(const char *folder, long pid, const struct anvil_dump_header *header, const char *bytes)
{
	struct anvil_text name = {0};
	anvil_text_add(&name, "%ld-comm%u-rank%d-to%d-", pid, header->communicator, header->rank, header->peer);
	if (header->kind == ANVIL_DUMP_DESCRIPTORS)
		anvil_text_add(&name, "set%u-context%u", header->group, header->index);
	else if (header->kind >= ANVIL_DUMP_QUEUE_PAIR)
		anvil_text_add(&name, "set%u-context%u-%s", header->group, header->index,
			       header->kind == ANVIL_DUMP_COMPANION ? "counters" : "requests");
	else if (header->kind == ANVIL_DUMP_PACKETS)
		anvil_text_add(&name, "channel%u", header->index);
	else
		anvil_text_add(&name, "proxy");
	char path[PATH_MAX + sizeof(name.chars)];
	snprintf(path, sizeof(path), "%.*s/%s.ring", PATH_MAX - 8, folder, name.chars);
	FILE *file = fopen(path, "we");
	bool written = file && fwrite(bytes, anvil_dump_bytes(header), 1, file) == 1;
	if (!file || fclose(file) || !written)
		return anvil_fail_quietly(-EIO, "cannot write %s: %s", path, strerror(errno));
	return 0;
}

static int write_rings(const char *folder, long pid, const char *dumps, uint64_t size)
{
	if (mkdir(folder, 0777) && errno != EEXIST)
		return anvil_fail_quietly(-EIO, "cannot make the folder %s: %s", folder, strerror(errno));
	unsigned count = 0;
	for (uint64_t at = 0; at < size; count++) {
		struct anvil_dump_header header = {0};
		memcpy(&header, dumps + at, ANVIL_MIN(size - at, sizeof(header)));
		if (header.version != ANVIL_DUMP_VERSION || anvil_dump_bytes(&header) > size - at)
			return anvil_fail_quietly(
				-EPROTO, "process %ld dumps in another format. Use the command of its release.", pid);
		int err = write_ring(folder, pid, &header, dumps + at);
		if (err)
			return err;
		at += anvil_dump_bytes(&header);
	}
	printf("wrote %u ring%s to %s\n", count, anvil_plural(count), folder);
	return 0;
}

static int show(long pid, const struct request *request, FILE *to)
{
	struct anvil_status_question question = {ANVIL_STATUS_VERSION, (uint32_t)request->lines,
						 request->folder != NULL};
	int file;
	uint64_t dump_bytes;
	int err = process_ask(pid, &question, request->deadline, &file, &dump_bytes);
	if (err)
		return err;
	struct stat facts;
	size_t size = fstat(file, &facts) ? 0 : (size_t)facts.st_size;
	char *bytes = size > dump_bytes ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
	close(file);
	if (bytes == MAP_FAILED)
		return anvil_fail_quietly(-EIO, "the report of process %ld cannot be read", pid);
	fprintf(to, "process %ld\n", pid);
	fwrite(bytes + dump_bytes, 1, size - dump_bytes, to);
	err = request->folder ? write_rings(request->folder, pid, bytes, dump_bytes) : 0;
	munmap(bytes, size);
	return err;
}

void status_show_own(void)
{
	if (show(getpid(), &(struct request){.lines = 8, .deadline = 2 * ANVIL_SECOND}, stderr))
		fprintf(stderr, "%s: %s\n", program_invocation_short_name, anvil_error_message());
}

static enum exit_status show_all(int count, char **words, const struct request *request)
{
	uint64_t pid;
	if (!count)
		return command_refuse(&status_command, "status needs the PID of a process");
	for (int i = 0; i < count; i++)
		if (!command_parse_number(words[i], 1, INT_MAX, &pid))
			return command_refuse(&status_command, "'%s' is not a PID", words[i]);
	enum exit_status status = STATUS_PASSED;
	for (int i = 0; i < count; i++) {
		command_parse_number(words[i], 1, INT_MAX, &pid);
		fputs(i ? "\n" : "", stdout);
		if (show((long)pid, request, stdout)) {
			fprintf(stderr, "%s: %s\n", program_invocation_short_name, anvil_error_message());
			status = STATUS_FAILED;
		}
	}
	return status;
}

static enum exit_status status_main(int argc, char **argv)
{
	static const struct option known[] = {{"dump", required_argument, NULL, 'd'},
					      {"lines", required_argument, NULL, 'l'},
					      {"deadline", required_argument, NULL, 't'},
					      {"help", no_argument, NULL, 'h'},
					      {0}};
	struct request request = {.lines = 32, .deadline = 10 * ANVIL_SECOND};
	for (int flag; (flag = command_next_option(&status_command, argc, argv, known, true)) != -1;) {
		if (flag == 'h') {
			fputs(help, stdout);
			return STATUS_PASSED;
		}
		if (flag == 'd')
			request.folder = optarg;
		if (flag == 'l' && !command_parse_number(optarg, 1, MAX_LINES, &request.lines))
			return command_refuse(&status_command, "--lines takes a number from 1 to %d, not '%s'",
					      MAX_LINES, optarg);
		if (flag == '?' || (flag == 't' && command_parse_deadline(&status_command, optarg, &request.deadline)))
			return STATUS_USAGE;
	}
	return show_all(argc - optind, argv + optind, &request);
}

const struct command status_command = {
	.name = "status", .summary = "Show what a running process waits for.", .main = status_main};
