# mappings.c stands in for the C library's calls, so the programs export their symbols.
mappings = static_library('test-mappings', 'mappings.c', dependencies: test_support_dep)
host_test_dep = declare_dependency(link_whole: mappings, dependencies: [test_support_dep, cpu_archive_dep])

# The first few reach the library through dlopen() alone.
host_tests = {'connection': [], 'contexts': [], 'guest': [], 'modes': [], 'views': [], 'windows': [],
  'api': plugin_dep, 'endings': plugin_dep, 'faults': plugin_dep, 'queue_pairs': plugin_dep}
host_programs = {}
host_args = ['-DANVIL_VERSION="@0@"'.format(meson.project_version()), '-DHAVE_LIBFABRIC=@0@'.format(libfabric.found().to_int())]
foreach name, library : host_tests
  host_programs += {name: executable('test-' + name, 'test_@0@.c'.format(name), dependencies: [host_test_dep, library],
    c_args: host_args, export_dynamic: true)}
  test('host-' + name.replace('_', '-'), host_programs[name], env: test_env, depends: test_depends, timeout: 600)
endforeach
test('host-registration', executable('test-registration', 'test_registration.c',
  dependencies: [test_support_dep, internals_dep, cpu_archive_dep],
  link_args: '-Wl,--wrap=anvil_mesh_serve,--wrap=anvil_window_insert'), env: test_env, depends: test_depends)

# The same sweep again, over a copy of the library whose calls of the C library are fault points too.
wrapped = ['accept4', 'aligned_alloc', 'bind', 'calloc', 'connect', 'fcntl64', 'ftruncate64', 'getifaddrs', 'getsockname', 'listen',
  'malloc', 'memfd_create', 'mmap64', 'realloc', 'recv', 'recvmsg', 'sendmsg', 'socket', 'strdup', 'tsearch']
failing_plugin = shared_library('anvil-failing', 'failing_calls.c', link_whole: internals, include_directories: includes,
  dependencies: system_deps, gnu_symbol_visibility: 'hidden', link_args: '-Wl,--wrap=' + ',--wrap='.join(wrapped),
  override_options: ['b_lundef=false'])
test('host-failing-calls', executable('test-failing-calls', 'test_faults.c', c_args: [host_args, '-DFAILING_CALLS'],
    dependencies: host_test_dep, link_with: failing_plugin, export_dynamic: true),
  env: {'ANVIL_TEST_PLUGIN': failing_plugin.full_path()}, depends: test_depends, timeout: 900)

test('host-library', find_program('check-library.sh'),
  args: [plugin, meson.project_source_root() / 'include/anvil'], depends: test_depends)

foreach prefix : get_option('nccl')
  release = run_command('sed', '-n', 's/^#define NCCL_VERSION_CODE //p', prefix / 'include/nccl.h', check: true)
  release = release.stdout().strip()
  test('host-layouts-' + release, executable('test-layouts-' + release, 'test_layouts.c',
    c_args: ['-isystem', prefix / 'include', '-DNCCL_RELEASE=' + release], dependencies: [test_support_dep, cpu_archive_dep]))
  test('host-gdaki-layouts-' + release, clang.found() ? clang : skip, args: not clang.found() ? 'it needs clang' : [
    '-xc++', '-fsyntax-only', '-isystem', prefix / 'include', '-I', meson.project_source_root(),
    '-DNCCL_RELEASE=' + release, files('gdaki_layouts.cu')])
endforeach
if get_option('nccl').length() == 0
  test('host-layouts', find_program('sh'), args: ['-c', 'echo "skipped: -Dnccl names no release"; exit 77'])
endif
