cpu_launch_source = files('cpu_launch.c')
cpu_archive = static_library('gin-anvil-cpu', 'library.c', cpu_launch_source,
  include_directories: includes, dependencies: dependency('threads'), pic: true, install: true,
  install_dir: lib_folder)
cpu_archive_dep = declare_dependency(link_with: cpu_archive, include_directories: includes,
  dependencies: dependency('threads'))

# A compiler reads bitcode of its own release or older, so that comes from the oldest clang at hand.
clang = find_program('clang-19', 'clang-20', 'clang-21', 'clang-22', 'clang-18', 'clang-17', 'clang',
  version: '>=17', required: get_option('gpu'))
# Meson puts a compiler cache before the C compiler only.
cache = cc.cmd_array()[0].endswith('ccache') ? [cc.cmd_array()[0]] : []
if clang.found()
  oldest_clang = find_program('clang-16', 'clang-17', 'clang-18', clang.full_path())
  device_language = ['-std=c11', '-O2', '-nostdlibinc', '-Wall', '-Wextra', '-Werror',
    '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include']
  device_flags = [device_language, '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@']
  # No -mcpu: the kernel's compiler then picks the cache instructions of its own target.
  amdgcn_target = ['--target=amdgcn-amd-amdhsa', '-nogpulib', '-fvisibility=hidden']
  nvptx_target = ['--target=nvptx64-nvidia-cuda', '-march=sm_70', '-Xclang', '-target-feature', '-Xclang', '+ptx63',
    '--cuda-path=/nonexistent']
  amdgcn_flags = [amdgcn_target, device_flags]
  nvptx_flags = [nvptx_target, device_flags]

  amdgcn_bitcode = custom_target(input: 'library.c', output: 'gin-anvil-amdgcn.bc', depfile: 'amdgcn.d',
    command: [cache, oldest_clang, amdgcn_flags, '-Xclang', '-mcode-object-version=none', '-emit-llvm', '-c'],
    install: true, install_dir: lib_folder)
  nvptx_bitcode = custom_target(input: 'library.c', output: 'gin-anvil-nvptx.bc', depfile: 'nvptx.d',
    command: [cache, oldest_clang, nvptx_flags, '-emit-llvm', '-c'],
    install: true, install_dir: lib_folder)
endif

# Built-in kernels: see plugin/platform/kernel.h. For each kind of GPU that can be built for, a generator:
#   foreach target, compiler : kernel_compilers
#     sources += compiler.process('copy_kernels.c')
#   endforeach
embed = find_program('embed')
kernel_commands = {}
if clang.found()
  kernel_commands += {'ptx': [cache, clang.full_path(), nvptx_target, '-S']}
  # Older releases lack the newer targets, and any release may lack its linker.
  newest_clang = find_program('clang-22', 'clang-21', 'clang-20', clang.full_path())
  foreach gfx : get_option('amd')
    foreach candidate : [clang, newest_clang]
      command = [candidate.full_path(), amdgcn_target, '-mcpu=' + gfx, '-mcode-object-version=5']
      if run_command(command, '-xc', '/dev/null', '-o', meson.current_build_dir() / 'empty.co',
          check: false).returncode() == 0
        kernel_commands += {gfx: command}
        break
      endif
    endforeach
  endforeach
endif

# The driver takes seconds to compile PTX, once on each machine. Machine code for one kind of GPU spares it that.
ptxas = find_program('ptxas', '/usr/local/cuda/bin/ptxas', required: false)
assembles = ptxas.found() and get_option('b_sanitize') == 'none'

kernel_compilers = {}
kernel_targets = configuration_data()
foreach target : ['ptx', 'gfx90a', 'gfx942', 'gfx950']
  kernel_targets.set('ANVIL_IF_@0@(code)'.format(target.to_upper()), target in kernel_commands ? 'code' : 'NULL')
  if target in kernel_commands
    names = {'output': '@BASENAME@.' + target + '.c', 'depfile': '@BASENAME@.' + target + '.d'}
    arguments = ['anvil_@BASENAME@_' + target, '@OUTPUT@', kernel_commands[target], device_language,
      '-MD', '-MF', '@DEPFILE@', '-MT', '@OUTPUT@', '@EXTRA_ARGS@', '@INPUT@']
    if target == 'ptx'
      ptx_alone = generator(embed, arguments: arguments, kwargs: names)
      arguments = assembles ? ['-a', ptxas.full_path(), get_option('sm'), arguments] : arguments
    endif
    kernel_compilers += {target: generator(embed, arguments: arguments, kwargs: names)}
  endif
endforeach
configure_file(output: 'kernel_targets.h', configuration: kernel_targets)
summary('Built-in kernels', ['cpu'] + kernel_compilers.keys(), list_sep: ' ')
