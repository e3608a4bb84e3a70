/* Handles, greetings, envelopes, and all that a neighbour may send during exchanges, through a real socket. */
#include <sys/socket.h>
#include <unistd.h>

#include "plugin/bootstrap/exchange.h"
#include "plugin/transport/fabric/envelope.h"
#include "tests/fuzz/fuzz.h"

#define STEP "step"

static void parse_handle_and_greeting(struct fuzz_input input)
{
	static const unsigned char secret[ANVIL_SECRET_BYTES] = {1};
	struct anvil_handle given, handle;
	struct anvil_hello hello;
	fuzz_take(&input, &given, sizeof(given));
	if (anvil_greeting_parse(&given, secret, &hello))
		REQUIRE(!memcmp(hello.secret, secret, sizeof(secret)));
	anvil_handle_parse(&given, &handle);
	anvil_handle_seal(&given);
	if (!anvil_handle_parse(&given, &handle)) {
		char text[64];
		anvil_handle_describe(&handle, text, sizeof(text));
		REQUIRE(strlen(handle.host_name) < sizeof(handle.host_name));
	}
}

static void open_envelope(struct fuzz_input input)
{
	static const struct anvil_envelope own = {{1}, ANVIL_WIRE_VERSION, 1};
	int sender = anvil_envelope_sender(&own, 3, input.next, input.left);
	REQUIRE(sender == -1 || ((sender == 0 || sender == 2) && !memcmp(input.next, own.secret, sizeof(own.secret))));
}

/* Spells a frame out from a few bytes, as chance seldom gets past the header. */
static void write_frame(int fd, struct fuzz_input *input)
{
	struct {
		struct anvil_mesh_frame_header header;
		struct anvil_report report;
		unsigned char records[UINT8_MAX];
	} frame = {.report.step = STEP};
	const uint8_t type = fuzz_byte(input), round = fuzz_byte(input), bytes = fuzz_byte(input);
	frame.header =
		(struct anvil_mesh_frame_header){type % 7 + 1, type / 128, (uint64_t)round / 16 << 16 | round % 16, 0};
	if (frame.header.type < ANVIL_FRAME_READ) {
		frame.report.status = type & 8 ? (int8_t)fuzz_byte(input) : 0;
		frame.report.rank = type / 16 % 4;
		frame.report.bytes = fuzz_byte(input);
		fuzz_take(input, frame.records, bytes);
		frame.header.bytes = sizeof(frame.report) + bytes;
	}
	REQUIRE(write(fd, &frame, sizeof(frame.header) + frame.header.bytes) > 0);
}

static int take_offer(void *arg, int peer, const void *data, size_t bytes, const int *fds, size_t nfds)
{
	(void)arg, (void)fds;
	REQUIRE(peer >= 0 && peer < 2 && !nfds);
	free(memcpy(malloc(bytes + 1), data, bytes));
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	anvil_log_to(fuzz_silence);
	struct fuzz_input input = {data, size < 4096 ? size : 4096};
	parse_handle_and_greeting(input);
	open_envelope(input);

	const uint8_t mode = fuzz_byte(&input);
	int ends[2];
	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	for (int frames = mode / 16; frames && input.left; frames--)
		write_frame(ends[1], &input);
	REQUIRE(write(ends[1], input.next, input.left) >= 0);
	shutdown(ends[1], SHUT_WR);

	static const struct anvil_handle handles[2] = {{.socket_name = 1}, {.socket_name = 3}};
	const int rank = mode % 2;
	struct anvil_listener deaf = {.sockets = {{.fd = -1}, {.fd = -1}}};
	/* As if it were still connecting, or it would dial the other rank. */
	struct anvil_mesh mesh = {.rank = rank,
				  .nranks = 2,
				  .handles = handles,
				  .news = anvil_news_create(rank, 2),
				  .listener = &deaf,
				  .connecting = true,
				  .timeout = UINT32_MAX,
				  .n_neighbours = 1};
	mesh.neighbours[0].answered = true;
	mesh.neighbours[0].peer = (struct anvil_tree_edge){!rank, rank ? ANVIL_PARENT : ANVIL_CHILD, true};
	mesh.neighbours[0].state = ANVIL_NEIGHBOUR_OPEN;
	anvil_lifeline_hold(&mesh.neighbours[0].channel.socket, ends[0]);

	unsigned char all[2];
	if (mode & 2)
		anvil_exchange_share(&mesh, STEP, &(struct anvil_offer){&mode, 1, NULL, 0}, take_offer, NULL);
	else
		anvil_exchange_allgather(&mesh, STEP, 0, &mode, all, 1);
	struct anvil_departures gone = anvil_news_departures(mesh.news);
	REQUIRE(!gone.count || (gone.count == 1 && gone.rank == !rank && gone.fate <= ANVIL_DIED));
	anvil_mesh_close(&mesh);
	anvil_news_destroy(mesh.news);
	close(ends[1]);
	return 0;
}
