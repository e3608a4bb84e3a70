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

/* The program is passed as an argument, so that the shell never parses it. */
static const char list_libraries[] = "file=$(command -v -- \"$0\") && exec ldd -- \"$file\" 2>/dev/null; echo " MISSING;

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* "NAME => PATH (ADDRESS)", or "PATH (ADDRESS)" for what is preloaded. The first of two releases wins. */
static void read_line(char *line, struct linked *out)
{
	out->missing |= !strcmp(line, MISSING "\n");
	char *address = strrchr(line, '('), *path = strchr(line, '/');
	if (!address || !path || address <= path)
		return;
	address[-1] = '\0';
	char *arrow = strstr(line, " => ");
	path = arrow ? arrow + strlen(" => ") : line + strspn(line, "\t");

	const char *name = basename(path);
	out->shared_cudart |= starts_with(name, "libcudart");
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
	for (char line[2 * PATH_MAX]; list && fgets(line, sizeof(line), list);)
		read_line(line, out);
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
