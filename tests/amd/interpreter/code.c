/* Loads a code object as ROCr does. */
#include <elf.h>
#include <stdarg.h>
#include <stdio.h>

#include "tests/amd/interpreter/state.h"

#define ELF_MACHINE_MASK 0xFF
#define SEGMENT_ALIGNMENT 4096
#define DESCRIPTOR_SUFFIX ".kd"

void amdgcn_die(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	fputs("amdgcn: ", stderr);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
	va_end(args);
	abort();
}

void *allocate_zeroed(size_t size)
{
	void *memory = calloc(1, size ? size : 1);
	if (!memory)
		amdgcn_die("out of memory");
	return memory;
}

static void load_segments(struct amdgcn_code *code, const char *image)
{
	const Elf64_Ehdr *header = (const void *)image;
	const Elf64_Phdr *first = (const void *)(image + header->e_phoff), *end = first + header->e_phnum;
	for (const Elf64_Phdr *segment = first; segment < end; segment++)
		if (segment->p_type == PT_LOAD && segment->p_vaddr + segment->p_memsz > code->size)
			code->size = (segment->p_vaddr + segment->p_memsz + SEGMENT_ALIGNMENT) & -SEGMENT_ALIGNMENT;
	code->base = aligned_alloc(SEGMENT_ALIGNMENT, code->size);
	if (!code->base)
		amdgcn_die("out of memory");
	memset(code->base, 0, code->size);
	for (const Elf64_Phdr *segment = first; segment < end; segment++)
		if (segment->p_type == PT_LOAD)
			memcpy(code->base + segment->p_vaddr, image + segment->p_offset, segment->p_filesz);
}

/* From the MessagePack note, whose keys are sorted: a kernel's .args come before its .symbol. */
static uint32_t first_argument_bytes(const struct amdgcn_code *code, const char *symbol)
{
	const char *end = memmem(code->base, code->size, symbol, strlen(symbol)), *args = NULL;
	for (const char *at = code->base; end && (at = memmem(at, (size_t)(end - at), "\xA5.args", 6)); at++)
		args = at;
	const uint8_t *size = args ? memmem(args, (size_t)(end - args), "\xA5.size", 6) : NULL;
	if (!size)
		amdgcn_die("%s has no argument", symbol);
	size += 6;
	return size[0] == 0xCD ? (uint32_t)size[1] << 8 | size[2] : size[0] == 0xCC ? size[1] : size[0];
}

static void list_kernels(struct amdgcn_code *code, const Elf64_Shdr *table, const Elf64_Shdr *strings)
{
	const Elf64_Sym *symbols = (const void *)(code->base + table->sh_addr);
	for (const Elf64_Sym *symbol = symbols + 1; symbol < symbols + table->sh_size / sizeof(*symbol); symbol++) {
		const char *name = code->base + strings->sh_addr + symbol->st_name, *suffix = strrchr(name, '.');
		if (symbol->st_shndx == SHN_UNDEF)
			amdgcn_die("a code object needs %s, which nothing defines", name);
		if (!suffix || strcmp(suffix, DESCRIPTOR_SUFFIX) != 0)
			continue;
		if (code->count == MAX_KERNELS)
			amdgcn_die("a code object has more than %d kernels", MAX_KERNELS);
		const struct amdgcn_descriptor *descriptor = (const void *)(code->base + symbol->st_value);
		code->kernels[code->count++] =
			(struct amdgcn_kernel){.code = code,
					       .name = strndup(name, (size_t)(suffix - name)),
					       .descriptor = descriptor,
					       .argument_bytes = first_argument_bytes(code, name),
					       .segment_bytes = descriptor->argument_bytes,
					       .private_bytes = descriptor->private_bytes,
					       .group_bytes = descriptor->group_bytes};
	}
}

/* HIP launches a kernel that asks for these only with PCIe atomics, and the first time waits for its stream. */
static void refuse_services(const char *notes, size_t bytes)
{
	static const char *const services[] = {"hidden_hostcall_buffer", "hidden_heap_v1"};
	for (size_t i = 0; i < sizeof(services) / sizeof(*services); i++)
		if (memmem(notes, bytes, services[i], strlen(services[i])))
			amdgcn_die("a kernel asks the runtime for its %s", services[i]);
}

struct amdgcn_code *amdgcn_load(const void *image, unsigned machine)
{
	const Elf64_Ehdr *header = image;
	if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_type != ET_DYN ||
	    header->e_machine != EM_AMDGPU || (header->e_flags & ELF_MACHINE_MASK) != machine)
		amdgcn_die("this is no code object for machine %#x", machine);
	struct amdgcn_code *code = allocate_zeroed(sizeof(*code));
	code->machine = machine;
	load_segments(code, image);
	const Elf64_Shdr *sections = (const void *)((const char *)image + header->e_shoff);
	for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
		if (section->sh_type == SHT_RELA)
			amdgcn_die("a code object has relocations, which the interpreter does not know");
		if (section->sh_type == SHT_NOTE)
			refuse_services((const char *)image + section->sh_offset, section->sh_size);
		if (section->sh_type == SHT_DYNSYM)
			list_kernels(code, section, &sections[section->sh_link]);
	}
	return code;
}

void amdgcn_unload(struct amdgcn_code *code)
{
	while (code->count)
		free((void *)code->kernels[--code->count].name);
	free(code->base);
	free(code);
}

const struct amdgcn_kernel *amdgcn_find(const struct amdgcn_code *code, const char *name)
{
	for (unsigned i = 0; i < code->count; i++)
		if (!strcmp(code->kernels[i].name, name))
			return &code->kernels[i];
	return NULL;
}
