# The command line and the benchmarks' runner.
runner = static_library('runner', 'cli/cli.c', 'cli/json.c', 'bench/runner.c', include_directories: includes,
  c_args: '-DANVIL_TOOL_VERSION="@0@"'.format(meson.project_version()))

# The command's folder has no meson.build: its place in the build directory is the command's own.
sanitized = get_option('b_sanitize') != 'none'
command_kernels = files('gin-anvil/script_kernels.c', 'gin-anvil/bench/bench_kernels.c')
# gin-anvil-nccl has no soak, so this is not among the kernels that nvcc compiles.
soak_kernels = files('gin-anvil/soak/soak_kernels.c')
command_sources = files('gin-anvil/device.c', 'gin-anvil/debug/process.c', 'gin-anvil/debug/status.c',
  'gin-anvil/plan.c', 'gin-anvil/script.c', 'gin-anvil/session.c',
  'gin-anvil/bench/bench.c', 'gin-anvil/bench/measure.c', 'gin-anvil/bench/sweep.c',
  'gin-anvil/selftest/selftest.c', 'gin-anvil/selftest/test_bad_input.c', 'gin-anvil/selftest/test_calls.c',
  'gin-anvil/selftest/test_order.c', 'gin-anvil/soak/site.c', 'gin-anvil/soak/soak.c')
command_main_sources = files('gin-anvil/host_api.c', 'gin-anvil/info.c', 'gin-anvil/main.c',
  'gin-anvil/report.c', 'gin-anvil/settings_page.c',
  'gin-anvil/debug/decode.c',
  'gin-anvil/run/jit.c', 'gin-anvil/run/linked.c', 'gin-anvil/run/run.c')
command_args = sanitized ? ['-DANVIL_SANITIZED'] : []

# The three code objects for AMD take as long to build as all the rest, and a sanitizer does not look into them.
command_args += sanitized ? ['-DANVIL_WITHOUT_AMD_CODE'] : []
command_sources += command_kernels + soak_kernels
command_ptx = []
foreach target, compiler : kernel_compilers
  if target == 'ptx'
    # Only the selftest's are worth ptxas's time.
    command_ptx += [compiler.process(command_kernels[0]), ptx_alone.process(command_kernels[1], soak_kernels)]
  elif not sanitized
    command_sources += compiler.process(command_kernels + soak_kernels)
  endif
endforeach

# All that gin-anvil and gin-anvil-nccl share. Each adds its host and its code for NVIDIA GPUs.
command_library = static_library('command', command_sources, include_directories: includes, c_args: command_args)
lib_to_headers = run_command('realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to',
  get_option('prefix') / lib_folder, get_option('prefix') / include_folder, check: true).stdout().strip()
command_main = static_library('command-main', command_main_sources, command_ptx, include_directories: includes,
  c_args: '-DANVIL_LIBRARY_TO_HEADERS="@0@"'.format(lib_to_headers))

# The shipped library comes first. The internals add only helpers that keep no state of its: settings, formats and waits.
command_dep = declare_dependency(link_whole: [command_main, command_library], link_with: [runner, launcher, plugin, cpu_archive, internals],
  dependencies: system_deps)

# The tool finds the plugin beside it, wherever the prefix is moved; lib/ is where gpu-pack puts that.
to_prefix = '$ORIGIN'
foreach part : get_option('bindir').split('/')
  to_prefix = to_prefix / '..'
endforeach
in_prefix = get_option('prefix') == '/usr' ? '' : to_prefix / get_option('libdir')
tool = executable('gin-anvil', dependencies: command_dep, install: true, install_dir: bin_folder,
  build_rpath: '$ORIGIN/../lib', install_rpath: wheel ? '$ORIGIN/../lib' : in_prefix)
meson.override_find_program('gin-anvil', tool)

# build/tools/net-bench/net-bench is a documented path.
custom_target(output: 'net-bench', command: ['sh', '-c', 'rm -rf "$0" && ln -s bench "$0"', '@OUTPUT@'],
  build_by_default: libfabric.found())

# It is preloaded into programs that have no sanitizer.
one_gpu_shim = shared_module('one-gpu-shim', 'one-gpu/devices.c', 'one-gpu/frees.c', 'one-gpu/null_stream.c',
  'one-gpu/streams.c', 'one-gpu/torchrun.c', name_prefix: '', dependencies: system_deps,
  c_args: '-fno-sanitize=all', link_args: '-fno-sanitize=all',
  install: true, install_dir: lib_folder / 'gin-anvil')

# The same kernels, as nvcc compiles the device library's header form, under the last release that `nccl` names.
if nccl_releases.length() > 0
  prefix = nccl_releases[-1]['prefix']
  nvcc_target = ['-std=c++17', '-arch=sm_' + get_option('sm')]
  nvcc_kernels = generator(embed, output: '@BASENAME@.cubin.c', depfile: '@BASENAME@.cubin.d',
    arguments: ['anvil_@BASENAME@_ptx', '@OUTPUT@', nvcc.full_path(), nvcc_target, '-cubin', '-x', 'cu',
      '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include',
      '-MD', '-MF', '@DEPFILE@', '-MT', '@OUTPUT@', '@INPUT@'])
  cubins = static_library('command-cubins', nvcc_kernels.process(command_kernels), build_by_default: false)
  nccl_tool = custom_target(input: 'gin-anvil/host_nccl.cu', output: 'gin-anvil-nccl', depfile: 'gin-anvil-nccl.d',
    depends: plugin,
    command: [nvcc_flags, nvcc_target, '--no-device-link', '-I' + prefix / 'include', command_library, cubins, runner, launcher,
      link_plugin, cpu_archive, link_internals,
      '-L' + prefix / 'lib', '-lnccl', '-Xlinker', '--allow-shlib-undefined,--enable-new-dtags,-rpath=' + prefix / 'lib'])
  gpu_programs += nccl_tool
endif
