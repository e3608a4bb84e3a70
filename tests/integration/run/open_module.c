/* Runs a module's main() as an interpreter would: its libraries stay out of the global scope. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	void *module = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
	int (*module_main)(void) = module ? (int (*)(void))dlsym(module, "main") : NULL;
	if (module_main)
		return module_main();
	fprintf(stderr, "usage: open-module MODULE\n%s\n", argc == 2 ? dlerror() : "");
	return 1;
}
