subdir('command')

# The tool finds the plugin beside it, wherever the prefix is moved; lib/ is where gpu-pack puts that.
to_prefix = '$ORIGIN'
foreach part : get_option('bindir').split('/')
  to_prefix = to_prefix / '..'
endforeach
tool = executable('gin-anvil', dependencies: command_dep, install: true, build_rpath: '$ORIGIN/../lib',
  install_rpath: get_option('prefix') == '/usr' ? '' : to_prefix / get_option('libdir'))
meson.override_find_program('gin-anvil', tool)

# It is preloaded into programs that have no sanitizer.
one_gpu_shim = shared_module('one-gpu-shim', 'one-gpu-shim.c', name_prefix: '', dependencies: system_deps,
  c_args: '-fno-sanitize=all', link_args: '-fno-sanitize=all',
  install: true, install_dir: get_option('libdir') / 'gin-anvil')

# The same kernels, as nvcc compiles the device library's header form, under the last release that `nccl` names.
if nccl_releases.length() > 0
  prefix = nccl_releases[-1]['prefix']
  nvcc_target = ['-std=c++17', '-arch=sm_' + get_option('sm')]
  nvcc_kernels = generator(embed, output: '@BASENAME@.cubin.c', depfile: '@BASENAME@.cubin.d',
    arguments: ['anvil_@BASENAME@_ptx', '@OUTPUT@', nvcc.full_path(), nvcc_target, '-cubin', '-x', 'cu',
      '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include',
      '-MD', '-MF', '@DEPFILE@', '-MT', '@OUTPUT@', '@INPUT@'])
  cubins = static_library('command-cubins', nvcc_kernels.process(command_kernels), build_by_default: false)
  nccl_tool = custom_target(input: 'command/host_nccl.cu', output: 'gin-anvil-nccl', depfile: 'gin-anvil-nccl.d',
    command: [nvcc_flags, nvcc_target, '--no-device-link', '-I' + prefix / 'include', command_library, cubins, internals, cpu_archive,
      '-L' + prefix / 'lib', '-lnccl', '-Xlinker', '--allow-shlib-undefined,--enable-new-dtags,-rpath=' + prefix / 'lib'])
  gpu_programs += nccl_tool
endif
