/* The choice of a provider and a card, among made-up ones on a made-up PCI tree. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "plugin/transport/fabric/provider.h"
#include "plugin/util/log.h"
#include "tests/support/log.h"

#define GPUS 8
#define GPU_MODEL "0x2330"
#define CARD_MODEL "0x1021"

static char sysfs[] = "/tmp/anvil-sysfs-XXXXXX";
static struct anvil_libfabric library;
static struct fi_info *offered;
static uint32_t library_version, asked_version;

static void make_folders(const char *folder)
{
	char path[1024];
	snprintf(path, sizeof(path), "%s/%s/", sysfs, folder);
	for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		mkdir(path, 0700);
	}
}

static void write_attribute(const char *device, const char *name, const char *text)
{
	char path[1024];
	snprintf(path, sizeof(path), "%s/%s/%s", sysfs, device, name);
	FILE *file = fopen(path, "w");
	CHECK(file);
	fprintf(file, "%s\n", text);
	fclose(file);
}

static void link_to(const char *device, const char *folder, const char *name)
{
	char target[1024], path[1024];
	make_folders(folder);
	snprintf(target, sizeof(target), "%s/%s", sysfs, device);
	snprintf(path, sizeof(path), "%s/%s/%s", sysfs, folder, name);
	CHECK_OK(symlink(target, path));
}

/* Two sockets have two PCIe switches each, and a switch has two GPUs and two cards. */
static unsigned bus_of(unsigned index, bool card)
{
	return 0x1a + index / 2 * 0x40 + index % 2 + 2 * card;
}

static void add_device(unsigned index, bool card)
{
	char address[16], device[256], folder[64];
	const unsigned root = index / 2 * 0x40;
	snprintf(address, sizeof(address), "0000:%02x:00.0", bus_of(index, card));
	snprintf(device, sizeof(device), "devices/pci0000:%02x/0000:%02x:01.0/0000:%02x:00.0/0000:%02x:%02x.0/%s", root,
		 root, root + 1, root + 2, index % 2 + 2 * card, address);
	make_folders(device);
	write_attribute(device, "numa_node", index < GPUS / 2 ? "0" : "1");
	write_attribute(device, "vendor", card ? "0x15b3" : "0x10de");
	write_attribute(device, "device", card ? CARD_MODEL : GPU_MODEL);
	link_to(device, "bus/pci/devices", address);
	snprintf(folder, sizeof(folder), "class/infiniband/mlx5_%u", index);
	if (card)
		link_to(device, folder, "device");
}

static uint32_t version(void)
{
	return library_version;
}

/* With an address it offers only what is not on a card, as libfabric does for the loopback's. */
static int getinfo(uint32_t api, const char *node, const char *service, uint64_t flags, const struct fi_info *hints,
		   struct fi_info **out)
{
	(void)service, (void)flags;
	asked_version = api;
	struct fi_info **end = out;
	*out = NULL;
	for (const struct fi_info *info = offered; info; info = info->next) {
		const bool is_card = !strncmp(info->domain_attr->name, "mlx5", 4);
		if (is_card ? node != NULL : (hints->caps & FI_HMEM) != 0)
			continue;
		*end = library.dupinfo(info);
		(*end)->caps = hints->caps;
		end = &(*end)->next;
	}
	return *out ? 0 : -FI_ENODATA;
}

static struct fi_info *offer(const char *provider, const char *domain)
{
	struct fi_info **end = &offered;
	while (*end)
		end = &(*end)->next;
	*end = library.dupinfo(NULL);
	(*end)->fabric_attr->prov_name = strdup(provider);
	(*end)->domain_attr->name = strdup(domain);
	return *end;
}

/* Each twice, as for two addresses. */
static void offer_cards(const char *provider)
{
	for (unsigned i = 0; i < 2 * GPUS; i++) {
		char name[16];
		snprintf(name, sizeof(name), "mlx5_%u", i / 2);
		offer(provider, name);
	}
}

/* As "provider card", with " direct" if it may read the GPU. A negative `gpu` is none. */
static const char *choice_for(int gpu, int local_rank)
{
	static char choice[128];
	char address[16];
	snprintf(address, sizeof(address), "0000:%02X:00.0", bus_of((unsigned)gpu % GPUS, false));
	const struct anvil_provider_request request = {0, local_rank, gpu < 0 ? NULL : address, gpu >= 0, sysfs};
	struct fi_info *info;
	CHECK_OK(anvil_provider_choose(&library, &request, &info));
	snprintf(choice, sizeof(choice), "%s %s%s", info->fabric_attr->prov_name, info->domain_attr->name,
		 info->caps & FI_HMEM ? " direct" : "");
	library.freeinfo(info);
	return choice;
}

TEST(each_gpu_takes_a_card_of_its_own_switch)
{
	offer("tcp", "lo");
	offer_cards("verbs;ofi_rxm");
	for (int gpu = 0; gpu < GPUS; gpu++) {
		char expected[64];
		snprintf(expected, sizeof(expected), "verbs;ofi_rxm mlx5_%d direct", gpu);
		/* In a communicator along a rail, every rank is its host's first. */
		assert_string_equal(choice_for(gpu, 0), expected);
	}
}

TEST(ranks_without_a_gpu_spread_over_all_cards)
{
	offer_cards("verbs;ofi_rxm");
	assert_string_equal(choice_for(-1, 5), "verbs;ofi_rxm mlx5_5");
	assert_string_equal(choice_for(-1, 9), "verbs;ofi_rxm mlx5_1");
}

TEST(nccls_list_of_cards_is_followed_and_another_socket_is_staged)
{
	offer_cards("verbs;ofi_rxm");
	offer("tcp", "lo");
	setenv("NCCL_IB_HCA", "=mlx5_0:1,mlx5_1:1", true);
	assert_string_equal(choice_for(3, 0), "verbs;ofi_rxm mlx5_1 direct");
	assert_string_equal(choice_for(4, 0), "verbs;ofi_rxm mlx5_0");
	setenv("NCCL_IB_HCA", "^mlx5_6", true);
	assert_string_equal(choice_for(6, 0), "verbs;ofi_rxm mlx5_7 direct");
	setenv("NCCL_IB_HCA", "^mlx5", true);
	assert_string_equal(choice_for(6, 0), "tcp lo");
}

static int keep_nic(struct fid *fid, int command, void *copy)
{
	if (command == FI_DUP)
		*(struct fid **)copy = fid;
	return 0;
}

static int leave_nic(struct fid *fid)
{
	(void)fid;
	return 0;
}

TEST(a_cards_own_address_speed_and_state_count)
{
	static struct fi_ops ops = {.size = sizeof(ops), .close = leave_nic, .control = keep_nic};
	static struct fi_bus_attr buses[3];
	static struct fi_link_attr links[3] = {{.speed = 100}, {.speed = 400}, {.speed = 800}};
	static struct fid_nic nics[3];
	static const char *const names[] = {"mlx5_slow", "mlx5_fast", "mlx5_far"};
	for (unsigned i = 0; i < 3; i++) {
		buses[i] = (struct fi_bus_attr){FI_BUS_PCI, .attr.pci.bus_id = (uint8_t)bus_of(2 + i, true)};
		nics[i] = (struct fid_nic){.fid.ops = &ops, .bus_attr = &buses[i], .link_attr = &links[i]};
		offer("efa", names[i])->nic = &nics[i];
	}
	assert_string_equal(choice_for(2, 0), "efa mlx5_fast direct");
	links[1].state = FI_LINK_DOWN;
	assert_string_equal(choice_for(3, 0), "efa mlx5_slow direct");
}

TEST(datagrams_rank_below_tcp_with_a_warning)
{
	offer("verbs;ofi_rxm", "mlx5_0")->addr_format = FI_SOCKADDR_IB;
	offer_cards("verbs;ofi_rxd");
	offer("udp;ofi_rxd", "lo");
	offer("tcp;ofi_rxm", "lo");
	assert_string_equal(choice_for(0, 0), "tcp;ofi_rxm lo");
	CHECK_WARNED("only datagrams");
}

TEST(the_api_is_1_18_wherever_there_is_one)
{
	offer("tcp", "lo");
	static const uint32_t versions[][2] = {{FI_VERSION(1, 17), FI_VERSION(1, 11)},
					       {FI_VERSION(1, 18), FI_VERSION(1, 18)},
					       {FI_VERSION(2, 6), FI_VERSION(1, 18)}};
	for (size_t i = 0; i < 3; i++) {
		library_version = versions[i][0];
		choice_for(0, 0);
		CHECK_EQ(asked_version, versions[i][1]);
	}
}

TEST_HOOK(withdraw)
{
	library.freeinfo(offered);
	offered = NULL;
	return unsetenv("NCCL_IB_HCA");
}

TEST_HOOK(build_machine)
{
	test_default_environment();
	anvil_log_to(test_logger);
	if (!mkdtemp(sysfs) || anvil_libfabric_load(0, &library))
		return -1;
	library.version = version;
	library.getinfo = getinfo;
	for (unsigned i = 0; i < 2 * GPUS; i++)
		add_device(i / 2, i % 2);
	return unsetenv("NCCL_IB_HCA");
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	(void)status, (void)type, (void)place;
	return remove(path);
}

TEST_HOOK(remove_machine)
{
	return nftw(sysfs, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(each_gpu_takes_a_card_of_its_own_switch, withdraw),
		cmocka_unit_test_teardown(ranks_without_a_gpu_spread_over_all_cards, withdraw),
		cmocka_unit_test_teardown(nccls_list_of_cards_is_followed_and_another_socket_is_staged, withdraw),
		cmocka_unit_test_teardown(a_cards_own_address_speed_and_state_count, withdraw),
		cmocka_unit_test_teardown(datagrams_rank_below_tcp_with_a_warning, withdraw),
		cmocka_unit_test_teardown(the_api_is_1_18_wherever_there_is_one, withdraw),
	};
	return cmocka_run_group_tests(tests, build_machine, remove_machine) != 0;
}
