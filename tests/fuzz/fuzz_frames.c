/* Frames from a peer's proxy engine. Whatever they say, all that is read or written lies inside a window. */
#include "devicelib/common/packet.h"
#include "plugin/engine/proxy/link.h"
#include "tests/fuzz/fuzz.h"

#define WINDOW_BYTES 200
#define FRAME_BYTES ANVIL_MIN_FRAME_BYTES

/* On the heap, where the sanitizer guards both ends. The second poses as a GPU's memory. */
static struct anvil_window_state windows[2];
static _Alignas(8) char outgoing[FRAME_BYTES];

const struct anvil_window_state *anvil_proxy_window_by_serial(struct anvil_proxy *proxy, uint64_t serial)
{
	(void)proxy;
	return serial < ANVIL_COUNT_OF(windows) ? &windows[serial] : NULL;
}

static int reserve(struct anvil_transport *transport, int peer, void **frame)
{
	(void)transport, (void)peer;
	*frame = outgoing;
	return 0;
}

static void send_frame(struct anvil_transport *transport, int peer, void *frame, size_t bytes)
{
	(void)transport, (void)peer, (void)frame;
	REQUIRE(bytes <= FRAME_BYTES);
}

static void describe(struct anvil_transport *transport, struct anvil_span from, struct anvil_rkey *rkey)
{
	(void)transport;
	*rkey = (struct anvil_rkey){{0}};
	for (size_t i = 0; i < from.bytes; i++)
		rkey->word[1] += ((const uint8_t *)from.address)[i];
}

static int fetch(struct anvil_transport *transport, int peer, const struct anvil_rkey *rkey, struct anvil_span to,
		 bool *done)
{
	(void)transport, (void)peer;
	memset(to.address, 1, to.bytes);
	*done = !(rkey->word[0] & 1);
	return 0;
}

/* Spells a frame out from a few bytes, as chance seldom gets past the header; then the input may corrupt any word. */
static size_t make_frame(const struct anvil_link *link, struct fuzz_input *input, uint64_t *words)
{
	const uint8_t shape = fuzz_byte(input);
	const struct anvil_frame_header header = {ANVIL_PROXY_WIRE_VERSION, 0,
						  link->in.applied.position + (shape & 8 ? fuzz_byte(input) * 8 : 0),
						  shape & 16 ? link->out.sent : 0};
	char *end = mempcpy(words, &header, sizeof(header));
	for (int count = shape % 4; count; count--) {
		const uint8_t kind = fuzz_byte(input), offset = fuzz_byte(input), amount = fuzz_byte(input);
		/* Half of the records end within two bytes of the window's end. */
		const uint64_t start = offset & 128 ? (uint64_t)(WINDOW_BYTES - amount + offset % 4 - 2) : offset;
		const struct anvil_record record = {kind % 8, kind / 8 % 4, kind / 64, start, amount};
		memcpy(end, &record, sizeof(record));
		end += anvil_record_bytes(&record);
	}
	if (shape & 32) {
		const uint8_t word = fuzz_byte(input) % 32;
		fuzz_take(input, &words[word], sizeof(*words));
	}
	return shape & 64 ? fuzz_byte(input) : (size_t)(end - (char *)words);
}

static bool holds(const char *base, size_t size, uint64_t address, uint64_t bytes)
{
	return address - (uint64_t)base <= size && bytes <= size - (address - (uint64_t)base);
}

/* Stands in for the copy ring. */
static void run_packets(struct anvil_proxy *proxy)
{
	struct anvil_producer *producer = proxy->own_producer;
	for (uint64_t i = 0; i < producer->posted - producer->submitted; i++) {
		struct anvil_op op;
		REQUIRE(anvil_packet_decode(&producer->packets[i], &op));
		const uint64_t to = op.signal ? op.signal : op.dst, bytes = op.signal ? 8 : op.bytes;
		REQUIRE(holds(windows[1].address, WINDOW_BYTES, to, bytes) ||
			(holds(proxy->leaving.base, ANVIL_STAGING_BYTES, to, bytes) &&
			 holds(windows[1].address, WINDOW_BYTES, op.src, bytes)));
	}
	producer->done = producer->submitted = producer->posted;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static char staging[2][ANVIL_STAGING_BYTES];
	static const struct anvil_transport_ops ops = {
		.reserve = reserve, .send = send_frame, .describe = describe, .fetch = fetch};
	anvil_log_to(fuzz_silence);
	for (size_t i = 0; i < ANVIL_COUNT_OF(windows); i++)
		windows[i] = (struct anvil_window_state){.serial = i,
							 .address = calloc(1, WINDOW_BYTES),
							 .size = WINDOW_BYTES,
							 .reach = {.cpu = !i, .engine = true}};
	struct fuzz_input input = {data, size};
	const uint8_t mode = fuzz_byte(&input);
	struct anvil_transport transport = {&ops, FRAME_BYTES, mode & 1 ? 64 : 0, ANVIL_CHUNK_BYTES, 0};
	for (size_t i = 0; i < ANVIL_COUNT_OF(windows); i++)
		windows[i].mr = mode & 2 << i ? (struct anvil_mr *)&transport : NULL;
	struct anvil_peer peers[2] = {{.locality = ANVIL_SAME_PROCESS}, {.locality = ANVIL_OTHER_HOST}};
	struct anvil_comm_state comm = {.nranks = 2, .peers = peers};
	struct anvil_queue queue = {.ring.max_copy = ANVIL_CHUNK_BYTES};
	struct anvil_link *links[2] = {NULL};
	struct anvil_proxy proxy = {.comm = &comm,
				    .network = &transport,
				    .links = links,
				    .arriving.base = staging[0],
				    .leaving.base = staging[1]};
	struct anvil_producer producer = {.queue = &queue, .staging = &proxy.arriving};
	proxy.own_producer = &producer;
	TAILQ_INIT(&proxy.busy_links);

	struct anvil_link *link = anvil_link_open(&proxy, 1);
	uint64_t goal;
	for (size_t i = 0; i < ANVIL_COUNT_OF(windows); i++) {
		const struct anvil_proxy_place place = {&windows[i], WINDOW_BYTES / 2};
		anvil_link_get(link, place, place, WINDOW_BYTES / 2, &goal);
	}
	while (input.left && !anvil_proxy_failed(&proxy)) {
		uint64_t words[FRAME_BYTES / 8] = {0};
		const size_t bytes = make_frame(link, &input, words);
		char *frame = memcpy(malloc(bytes ? bytes : 1), words, bytes);
		anvil_link_receive(link, frame, bytes);
		free(frame);
		anvil_link_progress(link);
		run_packets(&proxy);
	}
	anvil_link_end_rndv(link, UINT64_MAX);
	anvil_link_free(link);
	for (size_t i = 0; i < ANVIL_COUNT_OF(windows); i++)
		free(windows[i].address);
	return 0;
}
