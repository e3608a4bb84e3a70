/*
 * Runs rounds of a mixture of experts back to back, and checks each against a reference. It is C for the CPU platform,
 * and also CUDA and HIP; docs/moe.md has the lines that build it. Ranks are threads, on as many GPUs as there are.
 */
#include <anvil/coll.h>
#include <pthread.h>

#include "model.h"
#include "setup.h"

#define MAX_RANKS 16
#define EXPERTS 256

static uint32_t nranks = 4, max_tokens = 128, hidden = 7168, rounds = 4;
static pthread_barrier_t barrier;
static const void *offers[MAX_RANKS];

/* With MPI, ranks would be processes and this MPI_Allgather(). */
static int allgather(void *rank, const void *mine, void *all, size_t bytes)
{
	offers[*(int *)rank] = mine;
	pthread_barrier_wait(&barrier);
	for (uint32_t peer = 0; peer < nranks; peer++)
		memcpy((char *)all + peer * bytes, offers[peer], bytes);
	pthread_barrier_wait(&barrier);
	return 0;
}

/* Every other round is lopsided: ranks have different numbers of tokens, and a few experts get them all. */
static void plan_round(struct moe_model *model, uint32_t rank, uint32_t round)
{
	bool lopsided = round % 2;
	model->seed = round;
	model->first_favoured = round * 29 % EXPERTS;
	model->favoured = lopsided ? 12 : EXPERTS;
	model->batch.tokens = lopsided ? (rank + round / 2) % nranks * max_tokens / nranks : max_tokens;
}

/*
 * Ranks that share a GPU may share a hardware queue too, in which a kernel that is not yet due would hold up the one
 * that it waits for. So they launch the kernels that wait side by side. With a GPU each, no barrier is needed.
 */
static void line_up(struct anvil_comm *comm, struct moe_queue queue)
{
	if (!queue.shared)
		return;
	pthread_barrier_wait(&barrier);
	moe_check(anvil_stream_synchronize(comm, queue.stream));
	pthread_barrier_wait(&barrier);
}

static void *run_rank(void *argument)
{
	int rank = *(int *)argument;
	struct moe_queue queue = moe_take_device(rank, (int)nranks);
	struct anvil_comm_config config = {.size = sizeof(config),
					   .rank = rank,
					   .nranks = (int)nranks,
					   .allgather = allgather,
					   .allgather_arg = &rank,
					   .platform = MOE_PLATFORM};
	struct anvil_comm *comm;
	moe_check(anvil_comm_create(&config, &comm));
	struct moe_shape shape = {hidden, EXPERTS, max_tokens};
	struct moe_model model;
	model.wrong = (uint32_t *)moe_alloc(comm, sizeof(*model.wrong));
	model.batch = moe_batch_create(comm, moe_exchange_create(comm, nranks, shape));
	/* On a shared GPU, streams made in a row get different hardware queues, and set-up may wait for any kernel. */
	pthread_barrier_wait(&barrier);
	moe_check(anvil_stream_create(comm, &queue.stream));
	pthread_barrier_wait(&barrier);

	for (uint32_t round = 0; round < rounds; round++) {
		plan_round(&model, rank, round);
		MOE_LAUNCH(moe_make_batch, queue, model);
		line_up(comm, queue);
		MOE_LAUNCH(moe_dispatch, queue, model.batch);
		line_up(comm, queue);
		MOE_LAUNCH(moe_run_experts, queue, model.batch.exchange);
		line_up(comm, queue);
		MOE_LAUNCH(moe_combine, queue, model.batch);
		line_up(comm, queue);
		MOE_LAUNCH(moe_check_output, queue, model);
	}
	moe_check(anvil_stream_synchronize(comm, queue.stream));
	pthread_barrier_wait(&barrier); /* peers may still be reading their results here */

	uint32_t wrong;
	moe_check(anvil_mem_copy(comm, &wrong, model.wrong, sizeof(wrong)));
	moe_require(!wrong, "the output differs from the reference");
	anvil_stream_destroy(comm, queue.stream);
	anvil_comm_destroy(comm);
	return NULL;
}

static bool parse_arguments(int argc, char **argv)
{
	uint32_t *const values[] = {&nranks, &max_tokens, &hidden, &rounds};
	const unsigned long limits[] = {MAX_RANKS, 1 << 20, 1 << 20, 1 << 20};
	for (int i = 0; i < argc - 1; i++) {
		char *end;
		unsigned long value = strtoul(argv[i + 1], &end, 10);
		if (i == 4 || *end || !value || value > limits[i])
			return false;
		*values[i] = (uint32_t)value;
	}
	return true;
}

int main(int argc, char **argv)
{
	if (!parse_arguments(argc, argv)) {
		fprintf(stderr,
			"usage: moe [RANKS [TOKENS [HIDDEN [ROUNDS]]]], with 1 to %d ranks, and 1 to 2^20 of the others\n",
			MAX_RANKS);
		return 2;
	}
	/* Ranks that share a GPU need a hardware queue each, and a kernel's first launch must not wait for another. */
	setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", false);
	setenv("CUDA_MODULE_LOADING", "EAGER", false);

	int ranks[MAX_RANKS];
	pthread_t threads[MAX_RANKS];
	pthread_barrier_init(&barrier, NULL, nranks);
	for (uint32_t rank = 0; rank < nranks; rank++) {
		ranks[rank] = (int)rank;
		moe_require(!pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]),
			    "cannot start a rank's thread");
	}
	for (uint32_t rank = 0; rank < nranks; rank++)
		pthread_join(threads[rank], NULL);
	printf("%u ranks on %s, up to %u tokens of %u each, top %d of %d experts: %u rounds match the reference\n",
	       nranks, MOE_PLATFORM, max_tokens, hidden, MOE_TOP_K, EXPERTS, rounds);
	return EXIT_SUCCESS;
}
