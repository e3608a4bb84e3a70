/*
 * The dispatch step of a mixture of experts, in an MPI program: each rank sends a different number of tokens to each.
 * Without a GPU: NCCL_GIN_ANVIL_PLATFORM=cpu mpirun -n 4 example-from-mpi
 */
#include <anvil/coll.h>
#include <mpi.h>
#include <stdio.h>

#define MAX_RANKS 64
#define CAPACITY 16 /* tokens from one rank to one rank */

static void check(int err)
{
	if (err) {
		fprintf(stderr, "%s\n", anvil_last_error());
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
}

static int gather_with_mpi(void *world, const void *mine, void *all, size_t bytes)
{
	return MPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, *(MPI_Comm *)world);
}

static size_t tokens_between(int sender, int receiver)
{
	return (size_t)(3 * sender + 5 * receiver) % (CAPACITY + 1);
}

static int token(int sender, int receiver, size_t index)
{
	return (sender * MAX_RANKS + receiver) * CAPACITY + (int)index;
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm world = MPI_COMM_WORLD;
	struct anvil_comm_config config = {
		.size = sizeof(config), .allgather = gather_with_mpi, .allgather_arg = &world};
	MPI_Comm_rank(world, &config.rank);
	MPI_Comm_size(world, &config.nranks);
	if (config.nranks > MAX_RANKS) {
		fprintf(stderr, "this example has room for %d ranks\n", MAX_RANKS);
		MPI_Abort(world, 2);
	}
	/* With several GPUs in a host, choose this rank's here: cudaSetDevice() or hipSetDevice(). */
	struct anvil_comm *comm;
	check(anvil_comm_create(&config, &comm));

	int rank = config.rank, tokens[MAX_RANKS * CAPACITY] = {0}, *send;
	struct anvil_window *window;
	check(anvil_mem_alloc(comm, 2 * sizeof(tokens), (void **)&send));
	check(anvil_window_register(comm, send, 2 * sizeof(tokens), 0, &window));
	int *recv = send + MAX_RANKS * CAPACITY;

	/* Tokens leave packed, and arrive in a slot per sender. */
	size_t send_counts[MAX_RANKS], send_offsets[MAX_RANKS], recv_counts[MAX_RANKS], recv_offsets[MAX_RANKS];
	size_t packed = 0;
	for (int peer = 0; peer < config.nranks; peer++) {
		send_counts[peer] = tokens_between(rank, peer);
		send_offsets[peer] = packed;
		recv_counts[peer] = tokens_between(peer, rank);
		recv_offsets[peer] = (size_t)peer * CAPACITY;
		for (size_t i = 0; i < send_counts[peer]; i++)
			tokens[packed++] = token(rank, peer, i);
	}
	check(anvil_mem_copy(comm, send, tokens, sizeof(tokens)));
	check(anvil_all_to_all_v(send, send_counts, send_offsets, recv, recv_counts, recv_offsets, NULL, ANVIL_INT32,
				 comm, NULL));
	check(anvil_stream_synchronize(comm, NULL));

	size_t received = 0, wrong = 0;
	check(anvil_mem_copy(comm, tokens, recv, sizeof(tokens)));
	for (int peer = 0; peer < config.nranks; peer++)
		for (size_t i = 0; i < recv_counts[peer]; i++, received++)
			wrong += tokens[recv_offsets[peer] + i] != token(peer, rank, i);
	printf("rank %d received %zu tokens, %zu of them wrong\n", rank, received, wrong);

	anvil_comm_destroy(comm);
	MPI_Finalize();
	return wrong != 0;
}
