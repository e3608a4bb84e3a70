/*
 * Broken kernels under the debugging modes, against real NCCL on a GPU. Each is written with unchanged ncclGin calls
 * and with the device library. Rank 0 makes the mistake, and rank 1 is its peer.
 */
#include <fnmatch.h>
#include <unistd.h>

#include <fstream>

#include "cases.cuh"

constexpr size_t message_bytes = 1024, source = 4096, target = 8192;
constexpr int rounds = 50;

struct by_nccl {
	ncclGin gin;
	ncclTeam world;

	__device__ by_nccl(const scene &s) : gin(s.comm, 0), world(ncclTeamWorld(s.comm))
	{
	}

	__device__ void put(const scene &s, size_t to, size_t from, size_t bytes)
	{
		gin.put(world, s.next, s.dst, to, s.src, from, bytes);
	}

	/* A queue pair has no weak signals. */
	__device__ void put_and_signal(const scene &s, size_t to, size_t from, uint32_t signal, bool)
	{
		gin.put(world, s.next, s.dst, to, s.src, from, 8, ncclGin_SignalInc{signal});
	}

	__device__ void flush()
	{
		gin.flush(ncclCoopThread());
	}
};

struct by_library {
	const anvil_dev_context *context;
	const anvil_dev_window *src, *dst;

	__device__ by_library(const scene &s)
	    : context(anvil_nccl_context(s.comm, 0)), src(anvil_nccl_window(s.comm, 0, s.src, 0).window),
	      dst(anvil_nccl_window(s.comm, 0, s.dst, 0).window)
	{
	}

	__device__ __noinline__ void put(const scene &s, size_t to, size_t from, size_t bytes,
					 anvil_action action = anvil_no_action())
	{
		anvil_dev_put(context, ANVIL_THREAD, s.next, dst, to, src, from, bytes, action);
	}

	__device__ void put_and_signal(const scene &s, size_t to, size_t from, uint32_t signal, bool weak)
	{
		put(s, to, from, 8, weak ? anvil_weak(anvil_signal_inc(signal)) : anvil_signal_inc(signal));
	}

	__device__ void flush()
	{
		anvil_dev_flush(context, ANVIL_THREAD);
	}
};

enum mistake {
	overwrites_once,
	refills_without_flush,
	uses_its_window,
	overruns,
	names_a_bad_signal,
};

template <typename Api> static __global__ void mistaken_kernel(scene s, mistake what)
{
	if (s.rank)
		return;
	Api api(s);
	volatile uint64_t *word = (uint64_t *)(s.src_bytes + source + message_bytes / 2);
	if (what == names_a_bad_signal)
		api.put_and_signal(s, target, source, 1000, false);
	else if (what == uses_its_window)
		api.put(s, target, source, 8);
	else if (what == overruns)
		api.put(s, window_bytes - 8, source, 16);
	else
		api.put(s, 0, 0, message_bytes);
	/* The pump is awake from here on. */
	api.flush();
	for (int i = 0; i < (what == refills_without_flush ? rounds : what == overwrites_once); i++) {
		api.put(s, target, source, message_bytes);
		*word = i;
	}
	api.flush();
}

/* The lines of a file that match a pattern. */
static std::vector<std::string> lines_like(const char *path, const char *pattern)
{
	std::ifstream file(path);
	std::vector<std::string> lines;
	for (std::string line; std::getline(file, line);)
		if (!fnmatch(pattern, line.c_str(), 0))
			lines.push_back(line);
	return lines;
}

template <typename Api> static void diagnose(fixture &f, const scene &s, mistake what, const char *pattern)
{
	const char *log = getenv("NCCL_DEBUG_FILE");
	size_t before = lines_like(log, pattern).size();
	job_barrier(f.self);
	run(f, mistaken_kernel<Api>, 1, 1, s, what);
	bool logged = false;
	for (double start = job_now(); !logged && job_now() - start < 1; usleep(1000))
		logged = lines_like(log, pattern).size() == before + 1;
	CHECK(s, logged);
}

#define FROM_RANK_0 "*rank 0, context 0, peer 1: "

template <typename Api, mistake what> static void overwritten_source(fixture &f)
{
	diagnose<Api>(f, f.view, what,
		      FROM_RANK_0 "the source of a put, 1024 bytes at offset 4096 of window [1-9]*, was over*");
}

template <typename Api> static void stale_window(fixture &f)
{
	job_window gone = job_window_create(f.self, 2 * MiB);
	job_window_destroy(f.self, gone);
	scene s = f.view;
	s.dst = gone.window;
	diagnose<Api>(f, s, uses_its_window, FROM_RANK_0 "* 8 bytes at offset 8192 of window [1-9]*, which was dereg*");
}

template <typename Api> static void bad_range(fixture &f)
{
	diagnose<Api>(f, f.view, overruns,
		      FROM_RANK_0 "* 16 bytes at offset 16777208 of window [1-9]*, which has 16777216 *");
}

template <typename Api> static void bad_signal(fixture &f)
{
	/* In a queue pair the signal is a request of its own. */
	diagnose<Api>(f, f.view, names_a_bad_signal,
		      std::is_same_v<Api, by_nccl> ? FROM_RANK_0 "* signal 1000, but *"
						   : FROM_RANK_0
			      "* signal 1000 with data for offset 8192 of window [1-9]*,*");
}

enum sloppiness {
	none,
	leans_on_weak_signal,
	omits_flush,
};

/* Each round sends a numbered word, then a signalled put, and awaits an answer. Counts the words that were wrong. */
template <typename Api> static __global__ void numbered_kernel(scene s, sloppiness what, int *wrong)
{
	Api api(s);
	ncclGin gin(s.comm, 0);
	volatile uint64_t *sent = (uint64_t *)(s.src_bytes + source), *received = (uint64_t *)(s.dst_bytes + target);
	for (uint64_t round = 1; round <= rounds; round++) {
		if (s.rank) {
			gin.waitSignal(ncclCoopThread(), 0, round);
			*wrong += *received != round;
			api.put_and_signal(s, 0, 0, 0, false);
		} else {
			*sent = round;
			api.put(s, target, source, 8);
			api.put_and_signal(s, 0, 0, 0, what == leans_on_weak_signal);
			if (what != omits_flush)
				api.flush();
			*sent = 0;
			gin.waitSignal(ncclCoopThread(), 0, round);
		}
	}
	api.flush();
}

template <typename Api, sloppiness what> static void numbered(fixture &f)
{
	int *wrong, all[2];
	JOB_CUDA(cudaMallocHost(&wrong, sizeof(*wrong)));
	*wrong = 0;
	job_barrier(f.self);
	run(f, numbered_kernel<Api>, 1, 1, f.view, what, wrong);
	job_allgather(f.self, wrong, all, sizeof(*wrong));
	JOB_CUDA(cudaFreeHost(wrong));
	snprintf(f.remark, sizeof(f.remark), "; %d of %d words were wrong", all[1], rounds);
	CHECK(f.view, what == none ? !all[1] : all[1] >= rounds / 2);
}

static const std::vector<test_case> checked = {
	{"check-nccl-correct", numbered<by_nccl, none>},
	{"check-library-correct", numbered<by_library, none>},
	{"check-nccl-source", overwritten_source<by_nccl, refills_without_flush>},
	{"check-library-source", overwritten_source<by_library, overwrites_once>},
	{"check-nccl-range", bad_range<by_nccl>},
	{"check-library-range", bad_range<by_library>},
	{"check-nccl-signal", bad_signal<by_nccl>},
	{"check-library-signal", bad_signal<by_library>},
	{"check-nccl-window", stale_window<by_nccl>},
	{"check-library-window", stale_window<by_library>},
};

static const std::vector<test_case> shuffled = {
	{"shuffle-nccl-correct", numbered<by_nccl, none>},
	{"shuffle-library-correct", numbered<by_library, none>},
	{"shuffle-library-weak", numbered<by_library, leans_on_weak_signal>},
	{"shuffle-nccl-flush", numbered<by_nccl, omits_flush>},
	{"shuffle-library-flush", numbered<by_library, omits_flush>},
};

static double time_of(const std::string &entry)
{
	return atof(entry.c_str() + entry.find("\"ts\":") + strlen("\"ts\":"));
}

/*
 * It has every numbered word of the unchanged kernel and the put before its bad signal, and the refused put lies just
 * before the host's mark of it.
 */
static bool trace_fits(const char *path)
{
	size_t words =
		lines_like(path,
			   "*\"ph\":\"b\"*put to rank 1*\"bytes\":8,\"local_window\":[1-9]*,\"local_offset\":4096,"
			   "\"remote_window\":[1-9]*,\"remote_offset\":8192}*")
			.size();
	auto refused = lines_like(path, "*\"ph\":\"b\"*\"bytes\":1024,*\"discarded\":true*");
	auto marks = lines_like(path, "*\"ph\":\"i\"*was overwritten*");
	double lead = refused.empty() || marks.empty() ? -1 : time_of(marks[0]) - time_of(refused[0]);
	bool fits = words == rounds + 1 && lead > 0 && lead < 1e6;
	printf("%s trace: %zu of %d puts; the error was marked %.0f us after its put\n", fits ? "ok  " : "FAIL", words,
	       rounds + 1, lead);
	return fits;
}

static int run_job(const std::vector<test_case> &cases, const std::string &log, std::string settings, tally *count)
{
	plan p = {cases, false, false, count};
	settings += " NCCL_DEBUG=WARN NCCL_DEBUG_FILE=" + log;
	job job = {2, false, settings.c_str(), nullptr, &p};
	int failed_before = count->failed;
	count->next = 0;
	int result = job_run(&job, run_cases);
	count->failed += result == 1;
	if (count->failed > failed_before)
		for (const std::string &line : lines_like(log.c_str(), "*WARN*"))
			puts(line.c_str());
	fflush(stdout);
	return result;
}

int main()
{
	tally *count = (tally *)job_shared(sizeof(tally));
	std::string folder = make_scratch_folder(), log = folder + "/log", trace = folder + "/trace.json";
	int result = run_job(shuffled, log, "NCCL_GIN_ANVIL_SHUFFLE=1", count);
	if (result != JOB_SKIPPED) {
		run_job(checked, log, "NCCL_GIN_ANVIL_CHECK=1 NCCL_GIN_ANVIL_TRACE=" + trace, count);
		++(trace_fits(trace.c_str()) ? count->passed : count->failed);
		printf("%d passed, %d failed, %d skipped\n", count->passed, count->failed, count->skipped);
	}
	std::filesystem::remove_all(folder);
	return result == JOB_SKIPPED ? result : count->failed != 0;
}
