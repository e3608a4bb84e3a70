/* `gin-anvil run`: sets what makes a program's NCCL or RCCL load the plugin, and becomes that program. */
#include <anvil/anvil.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "jit.h"
#include "linked.h"
#include "plugin/export/mode.h"
#include "plugin/util/log.h"
#include "plugin/util/system.h"
#include "tools/gin-anvil/command.h"
#include "tools/one-gpu.h"
#include "tools/one-gpu/count.h"

#define OLDEST_RELEASE 23004
#define MAX_PLUGIN_NAME 254 /* NCCL ignores a longer one */
#define MAX_VARIABLE_NAME 64
#define HOSTED_TYPE "2"
#define SHIM "one-gpu-shim.so"
#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,"

#define say(format, ...) fprintf(stderr, "%s: " format "\n", program_invocation_short_name, __VA_ARGS__)

struct request {
	bool hosted, jit, dry_run, help;
	const char *gpus; /* null without --one-gpu */
	FILE *report;	  /* null: say nothing */
	char **program;
};

static const char help[] =
	"Usage: gin-anvil run [OPTION...] [--] PROGRAM [ARGUMENT...]\n"
	"Run a program so that its NCCL or RCCL loads gin-anvil. Set variables stay, unless an option says otherwise.\n"
	"\nOptions:\n"
	"  --one-gpu[=N]        show the program N GPUs (default: " ANVIL_SHIM_DEFAULT_GPUS "), which are all the "
	"first NVIDIA GPU\n"
	"  --jit                give the drop-in header to the kernels that the program compiles as it runs\n"
	"  --hosted             use hosted mode, even under a release whose device layouts are known\n"
	"  --dry-run            only print the variables, as a shell reads them; PROGRAM may be left out\n"
	"  --verbose            print them to standard error, and run the program\n"
	"  --help               print this\n"
	"\nThe exit status is the program's; 126 if it cannot be run, and 127 if it is not found.\n";

static void report(const struct request *request, const char *name, const char *remark)
{
	const char *value = getenv(name);
	if (!request->report || !value)
		return;
	const char *quote = value[strspn(value, PLAIN_CHARACTERS)] ? "'" : "";
	fprintf(request->report, "export %s=%s", name, quote);
	for (; *value; value++)
		fprintf(request->report, *value == '\'' ? "'\\%c'" : "%c", *value);
	fprintf(request->report, "%s%s\n", quote, remark);
}

static void set(const struct request *request, const char *name, const char *value)
{
	setenv(name, value, true);
	report(request, name, "");
}

static bool is_set(const char *name)
{
	const char *value = getenv(name);
	return value && *value;
}

static bool has_value(const char *name, const char *expected)
{
	const char *value = getenv(name);
	return value && !strcmp(value, expected);
}

static void set_default(const struct request *request, const char *name, const char *value)
{
	if (is_set(name))
		report(request, name, " # was set");
	else
		set(request, name, value);
}

/* By its path: our folder in LD_LIBRARY_PATH could give the program another NCCL than the one it was linked with. */
static void set_plugin(const struct request *request, const char *name, const char *plugin)
{
	/* These lead to links, which the loader may not find, and which a wheel lacks. */
	static const char *const short_names[] = {"anvil", "libnccl-gin-anvil.so", "libnccl-rma-anvil.so",
						  "librccl-gin-anvil.so", "librccl-rma-anvil.so"};
	for (size_t i = 0; i < ANVIL_COUNT_OF(short_names); i++)
		if (has_value(name, short_names[i]))
			unsetenv(name);
	set_default(request, name, plugin);
	const char *value = getenv(name);
	if (value && !strstr(value, "anvil"))
		say("%s=%s does not name gin-anvil, and is kept; unset it to use gin-anvil", name, value);
}

static bool find_plugin(char path[PATH_MAX])
{
	Dl_info library;
	if (!dladdr(anvil_version(), &library) || !realpath(library.dli_fname, path)) {
		say("%s", "the file of libgin-anvil.so.0 is gone; install it again");
		return false;
	}
	if (strlen(path) > MAX_PLUGIN_NAME || strchr(path, ',')) {
		say("NCCL cannot load %s: move it to a path with no comma, of at most %d characters", path,
		    MAX_PLUGIN_NAME);
		return false;
	}
	return true;
}

/* Finds `name` in the first of the places, which are relative to the plugin's folder and end with null. */
static bool find_beside(const char *plugin, const char *const *places, const char *name, char folder[PATH_MAX])
{
	int length = (int)(basename(plugin) - plugin);
	for (const char *const *place = places; *place; place++) {
		char path[2 * PATH_MAX];
		snprintf(path, sizeof(path), "%.*s%s/%s", length, plugin, *place, name);
		bool exists = !access(path, F_OK);
		snprintf(path, sizeof(path), "%.*s%s", length, plugin, *place);
		if (exists && realpath(path, folder))
			return true;
	}
	say("%.*s%s/%s is missing; build and install all targets", length, plugin, *places, name);
	return false;
}

static bool find_shim_folder(const char *plugin, char folder[PATH_MAX])
{
	static const char *const places[] = {"gin-anvil" /* installed */, "." /* packed */, "../tools" /* built */,
					     NULL};
	if (!find_beside(plugin, places, SHIM, folder))
		return false;
	if (strpbrk(folder, " :"))
		say("LD_PRELOAD cannot name %s/" SHIM ": move it to a path with no space or colon", folder);
	return !strpbrk(folder, " :");
}

static void set_for_jit(const void *request, const char *name, const char *value)
{
	set(request, name, value);
}

static bool set_jit(const struct request *request, const char *plugin)
{
	static const char *const places[] = {ANVIL_LIBRARY_TO_HEADERS, "../include/gin-anvil" /* built, packed */,
					     NULL};
	char headers[PATH_MAX];
	if (!find_beside(plugin, places, JIT_FOLDER, headers))
		return false;
	if (strpbrk(headers, " \t\"'\\$")) {
		say("nvcc cannot be given %s: move it to a path with no space, quote, backslash or dollar sign",
		    headers);
		return false;
	}
	if (jit_set_variables(headers, set_for_jit, request))
		return true;
	say("%s", strerror(ENOMEM));
	return false;
}

static void set_mode(const struct request *request, const struct linked *linked, const char *plugin)
{
	bool known = anvil_mode_knows_release(linked->rccl, linked->release);
	bool hosted = request->hosted || has_value("NCCL_GIN_TYPE", HOSTED_TYPE) || (linked->release && !known);
	char library[PATH_MAX + 64] = "no NCCL or RCCL is known before the program runs";
	if (linked->release)
		snprintf(library, sizeof(library), "%s %d.%d.%d (%s)", linked->rccl ? "RCCL" : "NCCL",
			 linked->release / 10000, linked->release / 100 % 100, linked->release % 100, linked->library);
	if (linked->release && linked->release < OLDEST_RELEASE)
		say("%s is too old to load gin-anvil; put 2.30.4 or later in LD_LIBRARY_PATH", library);
	if (request->report)
		fprintf(request->report, "# %s: %s\n", library,
			hosted	? "hosted mode"
			: known ? "native mode"
				: "the plugin will choose the mode");

	set_plugin(request, "NCCL_GIN_PLUGIN", plugin);
	/* Hosted mode needs the RMA table. Native mode goes first, so it does no harm to offer both. */
	if (hosted || !known)
		set_plugin(request, "NCCL_RMA_PLUGIN", plugin);
	if (request->hosted)
		set(request, "NCCL_GIN_TYPE", HOSTED_TYPE);
	else if (hosted)
		set_default(request, "NCCL_GIN_TYPE", HOSTED_TYPE);
	/* GIN needs it everywhere, and only RCCL leaves it off. */
	if (linked->rccl || !*linked->library)
		set_default(request, "NCCL_CUMEM_ENABLE", "1");
}

static bool set_one_gpu(const struct request *request, const char *shim_folder)
{
	static const char *const defaults[][2] = {ANVIL_ONE_GPU_DEFAULTS};
	char unset[ANVIL_COUNT_OF(defaults) * MAX_VARIABLE_NAME] = "";
	int length = 0;
	for (size_t i = 0; i < ANVIL_COUNT_OF(defaults); i++) {
		if (!is_set(defaults[i][0]))
			length += snprintf(unset + length, sizeof(unset) - length, "%s%s", length ? "," : "",
					   defaults[i][0]);
		set_default(request, defaults[i][0], defaults[i][1]);
	}
	if (length)
		set(request, ANVIL_SHIM_DEFAULTS_VARIABLE, unset);
	set(request, ANVIL_SHIM_GPUS_VARIABLE, request->gpus);

	/* Last, since a sanitizer's runtime must be first. */
	char *list;
	bool others = is_set("LD_PRELOAD");
	if (asprintf(&list, "%s%s%s/" SHIM, others ? getenv("LD_PRELOAD") : "", others ? ":" : "", shim_folder) < 0) {
		say("%s", strerror(errno));
		return false;
	}
	set(request, "LD_PRELOAD", list);
	free(list);
	return true;
}

static enum exit_status prepare(const struct request *request)
{
	char plugin[PATH_MAX], shim_folder[PATH_MAX];
	if (!find_plugin(plugin) || (request->gpus && !find_shim_folder(plugin, shim_folder)))
		return STATUS_FAILED;
	struct linked linked = {0};
	if (*request->program)
		linked_find(*request->program, &linked);
	/* Otherwise execvp() gives the cause. */
	if (request->dry_run && linked.missing) {
		say("cannot find %s", *request->program);
		return STATUS_NOT_FOUND;
	}
	if (request->gpus && linked.rccl)
		return command_refuse(&run_command, "--one-gpu is for NVIDIA GPUs, and %s links RCCL",
				      *request->program);
	if (request->gpus && linked.lacks_shared_cudart)
		say("%s does not link libcudart.so, so it still sees only the real GPUs; if it asks for another, link it "
		    "with `nvcc -cudart shared`",
		    *request->program);

	set_mode(request, &linked, plugin);
	if (request->jit && !set_jit(request, plugin))
		return STATUS_FAILED;
	return !request->gpus || set_one_gpu(request, shim_folder) ? STATUS_PASSED : STATUS_FAILED;
}

static enum exit_status parse(int argc, char **argv, struct request *request)
{
	static const struct option known[] = {
		{"one-gpu", optional_argument, NULL, 'g'},
		{"hosted", no_argument, NULL, 'o'},
		{"dry-run", no_argument, NULL, 'n'},
		{"verbose", no_argument, NULL, 'v'},
		{"jit", no_argument, NULL, 'j'},
		{"help", no_argument, NULL, 'h'},
		{0},
	};
	for (int flag; (flag = command_next_option(&run_command, argc, argv, known, false)) != -1;) {
		if (flag == '?')
			return STATUS_USAGE;
		if (flag == 'g') {
			request->gpus = optarg ? optarg : ANVIL_SHIM_DEFAULT_GPUS;
			if (!anvil_shim_parse_gpus(request->gpus))
				return command_refuse(&run_command, "--one-gpu takes a number from 1 to %d, not '%s'",
						      ANVIL_SHIM_MAX_GPUS, request->gpus);
			if (!optarg && optind < argc && anvil_shim_parse_gpus(argv[optind]))
				return command_refuse(&run_command, "write --one-gpu=%s, with no space", argv[optind]);
		}
		request->hosted |= flag == 'o';
		request->jit |= flag == 'j';
		request->dry_run |= flag == 'n';
		request->help |= flag == 'h';
		if (flag == 'v')
			request->report = stderr;
	}
	request->program = argv + optind;
	if (request->dry_run)
		request->report = stdout;
	else if (!*request->program && !request->help)
		return command_refuse(&run_command, "run needs a program");
	return STATUS_PASSED;
}

static enum exit_status run_main(int argc, char **argv)
{
	struct request request = {.program = argv + argc};
	enum exit_status status = parse(argc, argv, &request);
	if (status)
		return status;
	if (request.help) {
		fputs(help, stdout);
		return STATUS_PASSED;
	}
	status = prepare(&request);
	if (status || request.dry_run)
		return status;

	execvp(*request.program, request.program);
	int err = errno;
	say("cannot run %s: %s", *request.program, strerror(err));
	return err == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
}

const struct command run_command = {
	.name = "run", .summary = "Run a program so that its NCCL or RCCL loads gin-anvil.", .main = run_main};
