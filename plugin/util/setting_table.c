#include "abi/context.h"
#include "plugin/util/settings.h"
#include "plugin/util/system.h"

#define FIELD(name) offsetof(struct anvil_settings, name)
#define DAY (86400 * ANVIL_SECOND)

const struct anvil_setting anvil_setting_table[] = {
	{"PLATFORM", ANVIL_SETTING_CHOICE, FIELD(platform), "auto", 0, 0, "auto, hip, cuda, cpu",
	 "Where ranks run. auto takes a GPU platform, never cpu."},
	{"TIMEOUT", ANVIL_SETTING_TIMEOUT, FIELD(rank_timeout), "auto", ANVIL_MS, 365 * DAY, NULL,
	 "Seconds after which a wait for a rank or an engine fails; 0 or inf for never. auto waits for any rank that is "
	 "alive, and 60 s for all else."},

	{"SDMA_THRESHOLD", ANVIL_SETTING_BYTES, FIELD(threshold), "auto", 0, 1U << 30, NULL,
	 "The largest put or get that a kernel copies itself. auto is the platform's crossover."},
	{"SDMA_NUM_CHANNELS", ANVIL_SETTING_NUMBER, FIELD(channels), "1", 1, ANVIL_MAX_CHANNELS, NULL,
	 "Copy rings per peer."},
	{"SDMA_FUSED_SIGNAL", ANVIL_SETTING_SWITCH, FIELD(fused_signal), "off", 0, 1, NULL,
	 "On gfx950, queue each signal right behind its own copy rather than behind all of its wave's copies."},
	{"SDMA_RING_SIZE", ANVIL_SETTING_POWER_OF_TWO, FIELD(ring_bytes), "auto", ANVIL_RING_MIN_BYTES, 8U << 20, NULL,
	 "Bytes in a copy ring; a packet takes 32."},

	{"PUMP_SMS", ANVIL_SETTING_NUMBER, FIELD(pump_sms), "8", 1, 16, NULL,
	 "NVIDIA: the most SMs that the pump runs on, for each rank on the GPU."},
	{"PUMP_IDLE", ANVIL_SETTING_DURATION, FIELD(pump_idle), "25us", 5 * ANVIL_US, 60 * ANVIL_SECOND, NULL,
	 "NVIDIA: how long the pump stays without work. A device-wide wait lasts up to this much longer."},
	{"PUMP_LIFETIME", ANVIL_SETTING_DURATION, FIELD(pump_lifetime), "200ms", ANVIL_MS, DAY, NULL,
	 "NVIDIA: how long a busy pump stays before it lets a device-wide wait through."},

	{"COLL_COMPUTE_UNITS", ANVIL_SETTING_SWITCH, FIELD(coll_compute_units), "on", 0, 1, NULL,
	 "Let collectives launch a kernel: for small blocks, and for peers that are not mapped."},
	{"COLL_THRESHOLD", ANVIL_SETTING_BYTES, FIELD(coll_threshold), "auto", 0, 1U << 30, NULL,
	 "The largest block per rank that a collective's kernel copies itself. auto is 1m, or 8m on AMD."},
	{"COLL_RINGS", ANVIL_SETTING_SWITCH, FIELD(coll_rings), "off", 0, 1, NULL,
	 "Give larger blocks to the copy rings, from a kernel, rather than to the driver's copy calls. Always on AMD."},

	{"PEER_ATOMICS", ANVIL_SETTING_SWITCH, FIELD(peer_atomics), "on", 0, 1, NULL,
	 "Off treats the links to other ranks of this host as if they had no atomics, as on PCIe."},
	{"FORCE_NET", ANVIL_SETTING_SWITCH, FIELD(force_net), "off", 0, 1, NULL,
	 "Treat every other rank as if it were on another host."},
	{"NET_DIRECT", ANVIL_SETTING_SWITCH, FIELD(net_direct), "on", 0, 1, NULL,
	 "Let a libfabric provider that offers it reach GPU memory. Off stages it through host memory."},
	{"NET_COPY_ENGINES", ANVIL_SETTING_SWITCH, FIELD(net_copy_engines), "on", 0, 1, NULL,
	 "NVIDIA: stage for the network with copy engines, which take no SM. Off leaves it to the pump."},
	{"LIBFABRIC", ANVIL_SETTING_TEXT, 0, "", 0, 0, NULL, "The library to load in place of libfabric.so.1."},

	{"CHECK", ANVIL_SETTING_SWITCH, FIELD(check), "off", 0, 1, NULL,
	 "Also catch a window used after deregistration, and a source overwritten before its flush or counter."},
	{"SHUFFLE", ANVIL_SETTING_NUMBER, FIELD(shuffle), "0", 0, UINT64_MAX - 1, NULL,
	 "A seed other than 0 delays and reorders all that the contract allows."},
	{"TRACE", ANVIL_SETTING_TEXT, 0, "", 0, 0, NULL,
	 "A file for a timeline of queued operations, which Perfetto opens."},
	{"TRACE_LIMIT", ANVIL_SETTING_NUMBER, FIELD(trace_limit), "65536", 16, 1U << 24, NULL,
	 "How many operations of a rank the trace keeps: the latest."},
	{"COUNT", ANVIL_SETTING_SWITCH, FIELD(count), "off", 0, 1, NULL,
	 "Count what kernels do by stores and by copy rings, for the log and the hang report. It slows small puts."},

	{"CPU_DELAY", ANVIL_SETTING_DURATION, FIELD(cpu_delay), "0", 0, DAY, NULL,
	 ANVIL_FOR_TESTS "how long the CPU platform's engine waits before each copy."},
	{"FIRST_INDEX", ANVIL_SETTING_NUMBER, FIELD(first_index), "0", 0, UINT64_MAX - 1, NULL,
	 ANVIL_FOR_TESTS "where ring indices start, so that they wrap early."},
	{"FAULT", ANVIL_SETTING_TEXT, 0, "", 0, 0, NULL, ANVIL_FOR_TESTS "POINT[@RANK][:K] fails a step of set-up."},
};

const size_t anvil_setting_count = ANVIL_COUNT_OF(anvil_setting_table);
