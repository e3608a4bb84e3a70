/* A collective that all have joined outlasts the timeout for as long as its copies move, and no longer. */
#include <signal.h>
#include <sys/mman.h>

#include "failures.h"
#include "plugin/bootstrap/news.h"
#include "plugin/engine/proxy/state.h"
#include "plugin/platform/cpu/cpu.h"

#define MIB ((size_t)1 << 20)
#define BLOCK (64 * MIB)
#define PAGE 4096
/* Under a sanitizer a single step can take half a second. */
#define TIMEOUT (TEST_SANITIZED ? 4 * ANVIL_SECOND : 500 * ANVIL_MS)
/* anvil_coll_finalize() waits 2 s longer. */
#define LONG_COPY (TIMEOUT + 3 * ANVIL_SECOND)

/* Rank 1 is to be slow, and rank 0 impatient. */
static struct test_fixture prepare(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, 2 * BLOCK, false);
	CHECK_API(anvil_all_gather(f.window.bytes + 64, f.window.bytes, 8, ANVIL_UINT8, f.comm, f.stream));
	drain_stream(&f);
	for (size_t at = 0; at < BLOCK; at += PAGE)
		f.window.bytes[self->rank * BLOCK + at] = (uint8_t)(1 + at / PAGE % 251 + self->rank);
	if (!self->rank)
		coll_of(&f)->timeout = TIMEOUT;
	test_barrier(self);
	return f;
}

static void gather_blocks(struct test_fixture *f)
{
	CHECK_API(anvil_all_gather(f->window.bytes + f->rank * BLOCK, f->window.bytes, BLOCK, ANVIL_UINT8, f->comm,
				   f->stream));
}

static void check_blocks(struct test_fixture *f)
{
	CHECK_API(anvil_coll_finalize(f->comm));
	CHECK_API(anvil_comm_error(f->comm));
	for (size_t at = 0; at < 2 * BLOCK; at += PAGE)
		CHECK_EQ(f->window.bytes[at], 1 + at % BLOCK / PAGE % 251 + at / BLOCK);
	test_fixture_destroy(f);
}

/* For twice the timeout, rank 1's engine runs only a round now and then. */
static void a_slow_link_is_no_timeout_body(struct test_rank *self)
{
	struct test_fixture f = prepare(self);
	struct anvil_proxy *proxy = f.comm->proxy;
	if (self->rank)
		anvil_proxy_lock(proxy);
	test_barrier(self);
	gather_blocks(&f);
	for (int round = 0; self->rank && round < 25; round++) {
		anvil_sleep(2 * TIMEOUT / 25);
		anvil_proxy_serve(proxy, anvil_now(), ANVIL_SCAN_ALL);
	}
	if (self->rank)
		anvil_proxy_unlock(proxy);
	check_blocks(&f);
}
JOB_TEST(a_slow_link_is_no_timeout, .nranks = 2, .per_process = 1, .settings = "FORCE_NET=1")

static void a_slow_ring_is_no_timeout_body(struct test_rank *self)
{
	if (self->rank) {
		test_set("TIMEOUT", "%llums", TIMEOUT / ANVIL_MS);
		test_set("CPU_DELAY", "%llums", LONG_COPY / ANVIL_MS / (BLOCK / ANVIL_SDMA_SAFE_COPY_BYTES));
	}
	struct test_fixture f = prepare(self);
	gather_blocks(&f);
	check_blocks(&f);
}
JOB_TEST(a_slow_ring_is_no_timeout, .nranks = 2, .per_process = 1, .settings = BY_RINGS)

static uint64_t page_delay;
static _Atomic bool page_opened;

static void open_page(int signal, siginfo_t *info, void *context)
{
	(void)signal, (void)context;
	anvil_sleep(page_delay);
	page_opened = true;
	mprotect((void *)((uintptr_t)info->si_addr / PAGE * PAGE), PAGE, PROT_READ | PROT_WRITE);
}

/* The library's threads block all signals. */
static int admit_faults(const void *unused)
{
	(void)unused;
	sigset_t faults;
	sigemptyset(&faults);
	sigaddset(&faults, SIGSEGV);
	return pthread_sigmask(SIG_UNBLOCK, &faults, NULL);
}

/* Queues a call that takes `delay` longer for each of the block's first MiBs. */
static void gather_from_slow_pages(struct test_fixture *f, size_t mibs, uint64_t delay)
{
	static _Atomic bool gate;
	page_delay = delay;
	CHECK_OK(sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = open_page, .sa_flags = SA_SIGINFO}, NULL));
	for (size_t mib = 0; mib < mibs; mib++)
		CHECK_OK(mprotect(f->window.bytes + BLOCK + mib * MIB, PAGE, PROT_NONE));
	CHECK_API(anvil_cpu_stream_enqueue(f->comm->state.device, f->stream, admit_faults, &mibs, sizeof(mibs)));
	/* No real copy is as slow, so it is cut up as for a far shorter timeout. */
	queue_gate(f, &gate);
	coll_of(f)->timeout = ANVIL_MS;
	gather_blocks(f);
	coll_of(f)->timeout = TIMEOUT;
	gate = true;
}

static void copy_slowly(struct test_rank *self)
{
	struct test_fixture f = prepare(self);
	if (self->rank)
		gather_from_slow_pages(&f, BLOCK / MIB, LONG_COPY / (BLOCK / MIB));
	else
		gather_blocks(&f);
	check_blocks(&f);
}

static void on_paths_without_engines(void (*body)(struct test_rank *self))
{
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1, .settings = BY_STREAMS}, body);
	test_run_ranks((struct test_job){.nranks = 2, .per_process = 1, .settings = BY_KERNEL}, body);
}

TEST(a_slow_copy_is_no_timeout)
{
	on_paths_without_engines(copy_slowly);
}

/* That its engines move meanwhile is no help to a copy that needs none. */
static void stall_amid_a_copy(struct test_rank *self)
{
	struct test_fixture f = prepare(self);
	if (self->rank) {
		gather_from_slow_pages(&f, 1, 4 * TIMEOUT);
		for (; !f.comm->state.error.code && !page_opened; anvil_sleep(ANVIL_MS))
			anvil_news_note_progress(anvil_bootstrap_news(f.comm->state.bootstrap), ANVIL_ENGINES);
		anvil_stream_synchronize(f.comm, f.stream);
	} else {
		gather_blocks(&f);
		check_failure(&f, "rank 1 has not finished a collective");
	}
	test_fixture_destroy(&f);
}

TEST(a_copy_that_stands_still_is_a_timeout)
{
	on_paths_without_engines(stall_amid_a_copy);
}

static void a_long_timeout_cuts_no_copy_up_body(struct test_rank *self)
{
	struct test_fixture f = coll_fixture(self, 2 * BLOCK, false);
	struct recording recording;
	CHECK_API(anvil_coll_init(f.comm));
	record_begin(&f, true, &recording);
	gather_blocks(&f);
	record_end(&f);
	CHECK_EQ(recording.copies, 1);
	recording_free(&recording);
	test_fixture_destroy(&f);
}
JOB_TEST(a_long_timeout_cuts_no_copy_up, .nranks = 2, .settings = BY_STREAMS)

TEST_MAIN(cmocka_unit_test(a_slow_link_is_no_timeout), cmocka_unit_test(a_slow_ring_is_no_timeout),
	  cmocka_unit_test(a_slow_copy_is_no_timeout), cmocka_unit_test(a_copy_that_stands_still_is_a_timeout),
	  cmocka_unit_test(a_long_timeout_cuts_no_copy_up))
