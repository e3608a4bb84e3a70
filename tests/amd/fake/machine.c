/* The machine that the environment describes, its sysfs, and its scripted faults. */
#include <stdarg.h>

#include "plugin/util/fault.h"
#include "tests/amd/fake/driver.h"

#define MAX_FAULTS 8
#define CPU_NODES 2
#define LINK_PCIE 2
#define LINK_XGMI 11

static const struct fake_machine machines[] = {
	{"mi210", "AMD Instinct MI210", 1, 90010, 0x3F, 2, 3, .xgmi = false},
	{"mi210-pcie", "AMD Instinct MI210", 2, 90010, 0x3F, 2, 3, .xgmi = false},
	{"mi300x", "AMD Instinct MI300X", 8, 90402, 0x4C, 2, 14, .xgmi = true},
	{"mi300x-guest", "AMD Instinct MI300X VF", 8, 90402, 0x4C, 2, 14, .xgmi = true, .names_all_engines = true},
	{"mi308x", "AMD Instinct MI308X", 8, 90402, 0x4C, 2, 6, .xgmi = true, .names_all_engines = true},
	{"cpx", "AMD Instinct MI300X", 8, 90402, 0x4C, 2, 0, .xgmi = true, .partitioned = true},
	{"mi355x", "AMD Instinct MI355X", 8, 90500, 0x4F, 2, 14, .xgmi = true},
	{"radeon", "AMD Radeon Graphics", 1, 110003, 0x44, 1, 0, .xgmi = false},
	{"empty", "", .gpus = 0},
};

struct fake_counters fake_counters;
static struct fake_machine machine;

static pthread_mutex_t fault_lock = PTHREAD_MUTEX_INITIALIZER;
static struct fault {
	char point[48];
	unsigned k, passages;
} faults[MAX_FAULTS];
static unsigned fault_count, failures;

void fake_die(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	fputs("fake AMD driver: ", stderr);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
	va_end(args);
	abort();
}

static void add_fault(const char *point, size_t length, unsigned k)
{
	REQUIRE(fault_count < MAX_FAULTS && length < sizeof(faults[0].point));
	faults[fault_count] = (struct fault){.k = k};
	memcpy(faults[fault_count++].point, point, length);
}

static const char *variable(const char *name, const char *fallback)
{
	const char *value = getenv(name);
	return value ? value : fallback;
}

static void configure(void)
{
	const char *name = variable("FAKE_AMD_MACHINE", "mi300x");
	for (size_t i = 0; i < ANVIL_COUNT_OF(machines); i++)
		if (!strcmp(machines[i].name, name))
			machine = machines[i];
	REQUIRE(machine.name);
	machine.kfd_minor = (unsigned)strtoul(variable("FAKE_AMD_KFD", "17"), NULL, 10);
	machine.pins_all = getenv("FAKE_AMD_PIN_ALL");
	machine.doorbells_mended = getenv("FAKE_AMD_MENDED");
	machine.seed = strtoull(variable("FAKE_AMD_SEED", "0"), NULL, 10);
	machine.max_instructions = strtoull(variable("FAKE_AMD_LIMIT", "0"), NULL, 10);
	machine.hardware_queues = (unsigned)strtoul(variable("GPU_MAX_HW_QUEUES", "4"), NULL, 10);
	const char *rocm = variable("FAKE_AMD_ROCM", "7.1");
	machine.rocm = ANVIL_HIP_VERSION(rocm[0] - '0', (int)strtol(rocm + 2, NULL, 10)) + 51831;
	for (const char *at = variable("HIP_VISIBLE_DEVICES", "01234567"); *at; at++)
		if (*at != ',' && (unsigned)(*at - '0') < machine.gpus)
			machine.gpu_of[machine.visible++] = *at - '0';
	for (const char *at = variable("FAKE_AMD_FAIL", ""); *(at += strspn(at, " ")); at += strcspn(at, " "))
		add_fault(at, strcspn(at, " "), 0);
}

const struct fake_machine *fake_machine(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, configure);
	return &machine;
}

/* The plugin's fault points, which this library has a copy of, are not the driver's. */
bool anvil_fault(const char *point, int rank)
{
	(void)point;
	(void)rank;
	return false;
}

void fake_amd_fail(const char *point, unsigned k)
{
	fake_machine();
	pthread_mutex_lock(&fault_lock);
	if (point)
		add_fault(point, strlen(point), k);
	else
		fault_count = failures = 0;
	pthread_mutex_unlock(&fault_lock);
}

unsigned fake_amd_failures(void)
{
	pthread_mutex_lock(&fault_lock);
	unsigned count = failures;
	pthread_mutex_unlock(&fault_lock);
	return count;
}

bool fake_is_broken(const char *point)
{
	fake_machine();
	bool broken = false;
	pthread_mutex_lock(&fault_lock);
	for (struct fault *fault = faults; fault < faults + fault_count; fault++)
		if (!strcmp(fault->point, point))
			broken |= ++fault->passages == fault->k || !fault->k;
	failures += broken;
	pthread_mutex_unlock(&fault_lock);
	return broken;
}

bool fake_call_fails(const char *point)
{
	return fake_is_broken(point) || fake_is_broken("*");
}

struct fake_amd_census fake_amd_census(void)
{
	struct fake_amd_census census = {.queues = fake_counters.queues,
					 .objects = fake_counters.objects,
					 .packets = fake_counters.packets,
					 .hip_copies = fake_counters.hip_copies,
					 .ipc_mappings = fake_counters.ipc_mappings,
					 .instructions = fake_counters.instructions,
					 .drm_mappings = fake_counters.drm_mappings};
	fake_kfd_count_engines(census.engines);
	return census;
}

uint32_t fake_gpu_id(unsigned gpu)
{
	return 4000 + 7919 * gpu;
}

unsigned fake_pci_location(unsigned gpu)
{
	return fake_machine()->partitioned ? 0x0C00 | gpu : (0x0C + 0x21 * gpu) << 8;
}

/* An MI300X has one even engine for each peer, an MI355X a pair. */
uint32_t fake_amd_recommended_engines(unsigned from, unsigned to)
{
	if (fake_machine()->names_all_engines)
		return ((1u << machine.xgmi_engines) - 1) << machine.engines;
	unsigned engine = 2 * (from ^ to);
	return (fake_machine()->gfx == 90500 ? 3u : 1u) << engine;
}

/* KFD lists GPUs as it probes them, here in reverse. */
static unsigned node_of(unsigned gpu)
{
	return CPU_NODES + machine.gpus - 1 - gpu;
}

static void print_gpu(unsigned gpu, FILE *out)
{
	fprintf(out,
		"cpu_cores_count 0\nsimd_count 1216\nio_links_count %u\nmax_waves_per_simd 8\ngfx_target_version %u\n"
		"vendor_id 4098\nlocation_id %u\ndomain 0\ndrm_render_minor %u\nhive_id %s\nnum_sdma_engines %u\n"
		"num_sdma_xgmi_engines %u\nnum_sdma_queues_per_engine %u\nnum_cp_queues 24\n",
		machine.xgmi ? machine.gpus : 1, machine.gfx, fake_pci_location(gpu), FAKE_FIRST_RENDER_MINOR + gpu,
		machine.xgmi ? "17361641481138401520" : "0", machine.engines, machine.xgmi_engines,
		FAKE_QUEUES_PER_ENGINE);
}

/* Link 0 leads to a CPU. */
static bool print_link(unsigned gpu, unsigned link, FILE *out)
{
	if (link >= (machine.xgmi ? machine.gpus : 1))
		return false;
	unsigned peer = (gpu + link) % machine.gpus;
	fprintf(out, "type %u\nversion_major 0\nnode_from %u\nnode_to %u\nweight 15\n", link ? LINK_XGMI : LINK_PCIE,
		node_of(gpu), link ? node_of(peer) : 0);
	if (machine.kfd_minor >= 17)
		fprintf(out, "recommended_sdma_engine_id_mask %u\n",
			link && machine.xgmi_engines ? fake_amd_recommended_engines(gpu, peer) : 3);
	return true;
}

bool fake_sysfs_read(const char *path, FILE *out)
{
	char *file;
	unsigned node = (unsigned)strtoul(path, &file, 10), gpu = CPU_NODES + fake_machine()->gpus - 1 - node;
	if (node >= CPU_NODES + machine.gpus)
		return false;
	if (!strcmp(file, "/gpu_id"))
		fprintf(out, "%u\n", node < CPU_NODES ? 0 : fake_gpu_id(gpu));
	else if (!strcmp(file, "/properties") && node < CPU_NODES)
		fputs("cpu_cores_count 96\nsimd_count 0\ngfx_target_version 0\nlocation_id 0\ndomain 0\n", out);
	else if (!strcmp(file, "/properties"))
		print_gpu(gpu, out);
	else if (!strncmp(file, "/io_links/", 10) && node >= CPU_NODES)
		return print_link(gpu, (unsigned)strtoul(file + 10, &file, 10), out) && !strcmp(file, "/properties");
	else
		return false;
	return true;
}
