/* gin-anvil decode: a dumped ring, or bare slots, in words. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/diag/format.h"
#include "plugin/util/system.h"
#include "tools/gin-anvil/command.h"

/* Above this a header is damaged, and no memory is taken for it. */
#define MAX_BYTES (256U << 20)

static const char help[] =
	"Usage: gin-anvil decode [OPTION...] FILE...\n"
	"Print rings that `gin-anvil status --dump` wrote, oldest entry first. A FILE of - is the standard input.\n"
	"\n"
	"Options:\n"
	"  --unfinished         leave out what is complete\n"
	"  --packets            FILE is bare SDMA packets, in slots of 32 bytes\n"
	"  --descriptors        FILE is bare descriptors of NCCL's proxy, of 128 bytes\n"
	"  --help               print this\n";

struct request {
	uint32_t bare_kind; /* or 0 */
	bool unfinished;
};

static const char *noun_of(uint32_t kind)
{
	return kind >= ANVIL_DUMP_QUEUE_PAIR	? "work request"
	       : kind == ANVIL_DUMP_DESCRIPTORS ? "descriptor"
						: "packet";
}

/* Returns whether the entry is valid. */
static bool print_entry(uint32_t kind, const void *bytes, const struct anvil_names *names, uint64_t number,
			const char *state)
{
	union anvil_dump_slot slot;
	memcpy(&slot, bytes, anvil_dump_slot_bytes(kind));
	struct anvil_text words = {0};
	bool valid = anvil_format_slot(&words, kind, &slot, names);
	printf("%8" PRIu64 "  %s%s\n", number, state, words.chars);
	return valid;
}

static int refuse_malformed(uint32_t kind, uint64_t count)
{
	return count ? anvil_fail_quietly(-EPROTO, "%" PRIu64 " slot%s no %s", count, count == 1 ? " holds" : "s hold",
					  noun_of(kind))
		     : 0;
}

static int refuse_unreadable(void)
{
	return anvil_fail_quietly(-EIO, "%s", strerror(errno));
}

static int decode_bare(FILE *file, uint32_t kind)
{
	static const char zeros[sizeof(union anvil_dump_slot)];
	char slot[sizeof(union anvil_dump_slot)];
	size_t size = anvil_dump_slot_bytes(kind), got;
	uint64_t count = 0, empty = 0, malformed = 0;
	for (; (got = fread(slot, 1, size, file)) == size; count++) {
		if (!count && !memcmp(slot, ANVIL_DUMP_MAGIC, strlen(ANVIL_DUMP_MAGIC)))
			return anvil_fail_quietly(-EINVAL, "this is a dumped ring. Leave out --%ss.", noun_of(kind));
		if (!memcmp(slot, zeros, size))
			empty++;
		else
			malformed += !print_entry(kind, slot, &(struct anvil_names){0}, count, "");
	}
	if (ferror(file))
		return refuse_unreadable();
	printf("%" PRIu64 " slot%s, %" PRIu64 " of them empty\n", count, anvil_plural(count), empty);
	if (got)
		return anvil_fail_quietly(-EINVAL, "truncated: it ends %zu byte%s into a %s of %zu", got,
					  anvil_plural(got), noun_of(kind), size);
	return refuse_malformed(kind, malformed);
}

static int read_header(FILE *file, struct anvil_dump_header *header)
{
	*header = (struct anvil_dump_header){0};
	size_t got = fread(header, 1, sizeof(*header), file);
	if (ferror(file))
		return refuse_unreadable();
	if (memcmp(header->magic, ANVIL_DUMP_MAGIC, sizeof(header->magic)) != 0)
		return anvil_fail_quietly(-EINVAL, "not a dumped ring: it does not start with " ANVIL_DUMP_MAGIC
						   ". For bare slots, give --packets or --descriptors.");
	if (got >= offsetof(struct anvil_dump_header, kind) && header->version != ANVIL_DUMP_VERSION)
		return anvil_fail_quietly(
			-EPROTO, "a dump of version %u, and this release reads version %d. Use the one that wrote it.",
			header->version, ANVIL_DUMP_VERSION);
	if (got < sizeof(*header))
		return anvil_fail_quietly(-EINVAL, "truncated: it has %zu bytes, and a header takes %zu", got,
					  sizeof(*header));
	if (header->kind < ANVIL_DUMP_PACKETS || header->kind > ANVIL_DUMP_COMPANION ||
	    header->first_slot >= header->slots || header->completed > header->posted ||
	    anvil_dump_bytes(header) > MAX_BYTES)
		return anvil_fail_quietly(-EINVAL, "damaged: its header describes no possible ring");
	return 0;
}

static void print_heading(const struct anvil_dump_header *header)
{
	printf("communicator %u, rank %d: ", header->communicator, header->rank);
	if (header->kind >= ANVIL_DUMP_DESCRIPTORS)
		printf("%s to rank %d, set %u, context %u",
		       header->kind == ANVIL_DUMP_DESCRIPTORS  ? "descriptor ring"
		       : header->kind == ANVIL_DUMP_QUEUE_PAIR ? "queue pair"
							       : "counters' queue pair",
		       header->peer, header->group, header->index);
	else if (header->kind == ANVIL_DUMP_PACKETS)
		printf("copy ring to rank %d, channel %u", header->peer, header->index);
	else
		printf("the proxy engine's copy ring to rank %d", header->peer);
	printf("\n%u slots, %" PRIu64 " %s%s posted, %" PRIu64 " complete\n", header->slots, header->posted,
	       noun_of(header->kind), anvil_plural(header->posted), header->completed);
}

static int print_ring(const struct anvil_dump_header *header, void *body, bool unfinished)
{
	struct anvil_names names = {header->peer, header->windows, body, header->kind >= ANVIL_DUMP_QUEUE_PAIR};
	const char *slots = (const char *)(names.windows + names.count);
	/* Kernels that wait for room have posted more than the ring holds. A context's slots are reused at once. */
	uint64_t end = header->completed + ANVIL_MIN(header->posted - header->completed, header->slots);
	uint64_t start = unfinished || header->kind >= ANVIL_DUMP_DESCRIPTORS ? header->completed
									      : end - ANVIL_MIN(end, header->slots);
	uint64_t malformed = 0;
	print_heading(header);
	for (uint64_t i = start; i < end; i++) {
		size_t place = (header->first_slot + i) % header->slots;
		malformed += !print_entry(header->kind, slots + place * anvil_dump_slot_bytes(header->kind), &names, i,
					  i < header->completed ? "done     " : "waiting  ");
	}
	return refuse_malformed(header->kind, malformed);
}

static int decode_dump(FILE *file, bool unfinished)
{
	struct anvil_dump_header header;
	int err = read_header(file, &header);
	if (err)
		return err;
	size_t size = anvil_dump_bytes(&header) - sizeof(header);
	void *body = malloc(size + 1);
	if (!body)
		return anvil_fail_quietly(-ENOMEM, "no memory for its %zu bytes", size);
	size_t got = fread(body, 1, size + 1, file);
	if (ferror(file))
		err = refuse_unreadable();
	else if (got < size)
		err = anvil_fail_quietly(-EINVAL, "truncated: it has %zu bytes of %zu", sizeof(header) + got,
					 sizeof(header) + size);
	else if (got > size)
		err = anvil_fail_quietly(-EINVAL, "damaged: it goes on after its %zu bytes", sizeof(header) + size);
	else
		err = print_ring(&header, body, unfinished);
	free(body);
	return err;
}

static int decode(const char *path, const struct request *request)
{
	bool piped = !strcmp(path, "-");
	FILE *file = piped ? stdin : fopen(path, "re");
	if (!file)
		return refuse_unreadable();
	int err = request->bare_kind ? decode_bare(file, request->bare_kind) : decode_dump(file, request->unfinished);
	if (!piped)
		fclose(file);
	return err;
}

static enum exit_status decode_all(int count, char **paths, const struct request *request)
{
	if (!count)
		return command_refuse(&decode_command, "decode needs a file");
	enum exit_status status = STATUS_PASSED;
	for (int i = 0; i < count; i++) {
		if (count > 1)
			printf("%s%s:\n", i ? "\n" : "", paths[i]);
		if (decode(paths[i], request)) {
			fprintf(stderr, "%s: %s: %s\n", program_invocation_short_name, paths[i], anvil_error_message());
			status = STATUS_FAILED;
		}
	}
	return status;
}

static enum exit_status decode_main(int argc, char **argv)
{
	static const struct option known[] = {{"unfinished", no_argument, NULL, 'u'},
					      {"packets", no_argument, NULL, 'p'},
					      {"descriptors", no_argument, NULL, 'd'},
					      {"help", no_argument, NULL, 'h'},
					      {0}};
	struct request request = {0};
	for (int flag, chosen = 0; (flag = command_next_option(&decode_command, argc, argv, known, true)) != -1;
	     chosen = flag) {
		if (flag == 'h') {
			fputs(help, stdout);
			return STATUS_PASSED;
		}
		if (flag == '?')
			return STATUS_USAGE;
		if (chosen && chosen != flag)
			return command_refuse(&decode_command,
					      "give only one of --unfinished, --packets and --descriptors");
		request = (struct request){flag == 'p'	 ? ANVIL_DUMP_PACKETS
					   : flag == 'd' ? ANVIL_DUMP_DESCRIPTORS
							 : 0,
					   flag == 'u'};
	}
	return decode_all(argc - optind, argv + optind, &request);
}

const struct command decode_command = {
	.name = "decode", .summary = "Print a dumped ring in words.", .main = decode_main};
