/* A communicator that NCCL has connected by rail only, so that the plugin's ranks are not the world's. */
#include "fixture.cuh"

static __global__ void rail_ranks_kernel(scene s)
{
	const anvil_dev_context *context = anvil_nccl_context(s.comm, 0);
	ncclTeam rail = ncclTeamRail(s.comm);
	CHECK_WITH(s, rail.stride > 1 && rail.nRanks > 1, rail.stride);
	CHECK_WITH(s, anvil_dev_nranks(context) == rail.nRanks, anvil_dev_nranks(context));
	CHECK_WITH(s, anvil_dev_rank(context) == rail.rank, anvil_dev_rank(context));
	CHECK(s, anvil_nccl_peer(s.comm, ncclTeamWorld(s.comm), s.rank) == rail.rank);
}

static void rail_ranks(fixture &f)
{
	ncclCommProperties properties = NCCL_COMM_PROPERTIES_INITIALIZER;
	JOB_NCCL(ncclCommQueryProperties(f.self->comm, &properties));
	CHECK_WITH(f.view, properties.ginType == NCCL_GIN_TYPE_NONE, properties.ginType);
	CHECK_WITH(f.view, properties.railedGinType != NCCL_GIN_TYPE_NONE, properties.railedGinType);
	if (!f.hosted)
		run(f, rail_ranks_kernel, 1, 1, f.view);
}

/*
 * Each rank sends every rank of its rail, itself included, a short put, a long one, a value and a signal, and gets from
 * it. Sources and signals name their receiver, so that no mix-up of peers goes unseen.
 */
static __global__ void rail_calls_kernel(scene s, bool by_world_rank)
{
	constexpr size_t value_at = 0, get_at = 64, put_at = 128, few = 64, slot = 256 << 10;
	ncclGin gin(s.comm, 0);
	ncclCoopCta all;
	ncclTeam rail = ncclTeamRail(s.comm), team = by_world_rank ? ncclTeamWorld(s.comm) : rail;
	size_t mine = rail.rank * slot;
#pragma unroll 1
	for (int i = 0; i < rail.nRanks; i++) {
		int world_rank = ncclTeamRankToWorld(s.comm, rail, i), peer = by_world_rank ? world_rank : i;
		size_t theirs = i * slot;
#pragma unroll 1
		for (size_t at = put_at; at <= put_at + few; at += few)
			gin.put(team, peer, s.dst, mine + at, s.src, theirs + at, at == put_at ? few : slot - at,
				ncclGin_SignalInc{0}, ncclGin_None{}, all);
		gin.putValue(team, peer, s.dst, mine + value_at, s.rank << 8 | world_rank, ncclGin_SignalInc{0}, all);
		gin.signal(team, peer, ncclGin_SignalAdd{1, world_rank + 1u}, all);
		gin.get(team, peer, s.src, mine, s.dst, theirs + get_at, few, all);
	}
	gin.flush(all);
	gin.waitSignal(all, 0, 3 * rail.nRanks);
	gin.waitSignal(all, 1, (s.rank + 1) * rail.nRanks);
	CHECK_WITH(s, gin.readSignal(1) == (s.rank + 1) * rail.nRanks, gin.readSignal(1));
#pragma unroll 1
	for (int i = 0; i < rail.nRanks; i++) {
		int from = ncclTeamRankToWorld(s.comm, rail, i);
		const uint8_t *theirs = s.dst_bytes + i * slot;
		CHECK_WITH(s, *(const int *)(theirs + value_at) == (from << 8 | s.rank), from);
		check_arrived(s, all, theirs + get_at, from, mine, few);
		check_arrived(s, all, theirs + put_at, from, mine + put_at, slot - put_at);
	}
	check_untouched(s, all, s.dst_bytes + rail.nRanks * slot, slot);
}

static void by_rail_rank(fixture &f)
{
	run(f, rail_calls_kernel, 1, 256, f.view, false);
}

static void by_world_rank(fixture &f)
{
	run(f, rail_calls_kernel, 1, 256, f.view, true);
}
