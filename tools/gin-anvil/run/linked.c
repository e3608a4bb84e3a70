#include "linked.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/launch/launch.h"

#define MISSING "missing"
#define NOT_PRELOADED "not preloaded"

/*
 * The program is passed as an argument, so that the shell never parses it. ldd would take $ORIGIN from a symbolic
 * link's folder, where the loader takes it from the file's.
 */
static const char list_libraries[] =
	"file=$(command -v -- \"$0\") || { echo " MISSING "; exit; }; exec 2>/dev/null; file=$(realpath -- \"$file\"); "
	"ldd -- \"$file\"; echo " NOT_PRELOADED "; LD_PRELOAD= exec ldd -- \"$file\"";

/* The second list shows what the program itself links: an interpreter may only have NCCL preloaded. */
struct listing {
	bool second, links_nccl, links_cudart;
};

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* "NAME => PATH (ADDRESS)", or "PATH (ADDRESS)" for what is preloaded. The first of two releases wins. */
static void read_line(char *line, struct listing *listing, struct linked *out)
{
	listing->second |= !strcmp(line, NOT_PRELOADED "\n");
	if (listing->second) {
		listing->links_nccl |= starts_with(line, "\tlibnccl.so");
		listing->links_cudart |= starts_with(line, "\tlibcudart");
		return;
	}
	out->missing |= !strcmp(line, MISSING "\n");
	char *address = strrchr(line, '('), *path = strchr(line, '/');
	if (!address || !path || address <= path)
		return;
	address[-1] = '\0';
	char *arrow = strstr(line, " => ");
	path = arrow ? arrow + strlen(" => ") : line + strspn(line, "\t");

	const char *name = basename(path);
	if (!*out->library && (starts_with(name, "libnccl.so") || starts_with(name, "librccl.so"))) {
		snprintf(out->library, sizeof(out->library), "%s", path);
		out->rccl = starts_with(name, "librccl");
	}
}

static void read_libraries(const char *program, struct linked *out)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC))
		return;
	pid_t child = fork();
	if (!child) {
		dup2(ends[1], STDOUT_FILENO);
		execl("/bin/sh", "sh", "-c", list_libraries, program, NULL);
		_exit(EXIT_FAILURE);
	}
	close(ends[1]);
	FILE *list = fdopen(ends[0], "r");
	struct listing listing = {0};
	for (char line[2 * PATH_MAX]; list && fgets(line, sizeof(line), list);)
		read_line(line, &listing, out);
	out->lacks_shared_cudart = listing.links_nccl && !listing.links_cudart;
	if (list)
		fclose(list);
	else
		close(ends[0]);
	if (child > 0)
		waitpid(child, NULL, 0);
}

/* In a process of its own, so that the program inherits nothing from the library's constructors. */
static int ask_release(const char *path)
{
	int *release = launch_shared(sizeof(*release));
	pid_t child = fork();
	if (!child) {
		void *library = dlopen(path, RTLD_LAZY);
		int (*get_version)(int *) = library ? (int (*)(int *))dlsym(library, "ncclGetVersion") : NULL;
		_exit(get_version ? get_version(release) : EXIT_FAILURE);
	}
	if (child > 0)
		waitpid(child, NULL, 0);
	return *release;
}

void linked_find(const char *program, struct linked *out)
{
	*out = (struct linked){0};
	read_libraries(program, out);
	if (*out->library)
		out->release = ask_release(out->library);
}
