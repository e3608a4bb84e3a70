/*
 * Four processes pass a message round a ring, on the CPU platform: no GPU and no NCCL.
 * Link with -lnccl-gin-anvil for the host API and -lgin-anvil-cpu for the device API.
 */
#include <anvil/anvil.h>
#include <anvil/device.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define RANKS 4
#define MESSAGE_BYTES 64
#define GATHER_BYTES 4096

/* The library needs one all-gather, to find the other ranks. With MPI it would be MPI_Allgather(). */
static struct gathering {
	pthread_barrier_t barrier;
	char data[RANKS][GATHER_BYTES];
} *gathering;

static int allgather(void *rank, const void *mine, void *all, size_t bytes)
{
	if (bytes > GATHER_BYTES)
		return -1;
	memcpy(gathering->data[*(int *)rank], mine, bytes);
	pthread_barrier_wait(&gathering->barrier);
	for (int peer = 0; peer < RANKS; peer++)
		memcpy((char *)all + peer * bytes, gathering->data[peer], bytes);
	pthread_barrier_wait(&gathering->barrier);
	return 0;
}

struct arguments {
	const struct anvil_dev_context *context;
	const struct anvil_dev_window *window;
};

/* The kernel: the same calls work on a GPU. It sends the window's first half to the next rank's second half. */
static void pass_on(const void *argument)
{
	const struct arguments *a = argument;
	int next = (anvil_dev_rank(a->context) + 1) % anvil_dev_nranks(a->context);
	anvil_dev_put(a->context, ANVIL_BLOCK, next, a->window, MESSAGE_BYTES, a->window, 0, MESSAGE_BYTES,
		      anvil_signal_inc(0));
	anvil_dev_signal_wait(a->context, ANVIL_BLOCK, 0, 1);
	anvil_dev_flush(a->context, ANVIL_BLOCK);
}

static void check(int err)
{
	if (err) {
		fprintf(stderr, "ring: %s\n", anvil_last_error());
		exit(EXIT_FAILURE);
	}
}

static void write_message(char *out, int rank)
{
	snprintf(out, MESSAGE_BYTES, "greetings from rank %d", rank);
}

static int run_rank(int rank)
{
	struct anvil_comm_config comm_config = {.size = sizeof(comm_config),
						.rank = rank,
						.nranks = RANKS,
						.allgather = allgather,
						.allgather_arg = &rank,
						.platform = "cpu"};
	struct anvil_context_config context_config = {.size = sizeof(context_config), .signals = 1};
	struct anvil_comm *comm;
	struct anvil_window *window;
	struct anvil_context *context;
	char *memory;
	check(anvil_comm_create(&comm_config, &comm));
	check(anvil_mem_alloc(comm, 2 * MESSAGE_BYTES, (void **)&memory));
	check(anvil_window_register(comm, memory, 2 * MESSAGE_BYTES, 0, &window));
	check(anvil_context_create(comm, &context_config, &context));

	write_message(memory, rank);
	struct arguments arguments = {anvil_context_device(context, 0), anvil_window_device(window)};
	int err = anvil_cpu_launch((struct anvil_cpu_grid){.blocks = 1, .threads = 4}, pass_on, &arguments);
	if (err)
		fprintf(stderr, "ring: cannot start the kernel: %s\n", strerror(-err));
	check(anvil_context_error(context));

	char expected[MESSAGE_BYTES];
	write_message(expected, (rank + RANKS - 1) % RANKS);
	printf("rank %d received \"%s\"\n", rank, memory + MESSAGE_BYTES);
	bool right = !err && !strcmp(memory + MESSAGE_BYTES, expected);

	anvil_comm_destroy(comm); /* with its context, window and memory */
	return right ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(void)
{
	gathering = mmap(NULL, sizeof(*gathering), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (gathering == MAP_FAILED) {
		perror("ring: mmap");
		return EXIT_FAILURE;
	}
	pthread_barrierattr_t shared;
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&gathering->barrier, &shared, RANKS);

	pid_t children[RANKS];
	int started = 0;
	for (; started < RANKS && (children[started] = fork()) >= 0; started++)
		if (!children[started])
			return run_rank(started);
	if (started < RANKS) {
		perror("ring: fork");
		while (started--)
			kill(children[started], SIGKILL);
		return EXIT_FAILURE;
	}
	int failures = 0;
	for (int rank = 0, status; rank < RANKS; rank++)
		failures += waitpid(children[rank], &status, 0) < 0 || status;
	return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
