cpu_launch_source = files('arch/cpu_launch.c')
cpu_archive = static_library('gin-anvil-cpu', 'library.c', cpu_launch_source,
  dependencies: dependency('threads'), pic: true, install: true)
cpu_archive_dep = declare_dependency(link_with: cpu_archive, include_directories: includes,
  dependencies: dependency('threads'))

# A compiler reads bitcode of its own release or older, so that comes from the oldest clang at hand.
clang = find_program('clang-19', 'clang-20', 'clang-21', 'clang-22', 'clang-18', 'clang-17', 'clang',
  version: '>=17', required: get_option('gpu'))
if clang.found()
  oldest_clang = find_program('clang-16', 'clang-17', 'clang-18', clang.full_path())
  device_flags = ['-std=c11', '-O2', '-nostdlibinc', '-Wall', '-Wextra', '-Werror',
    '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include',
    '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@']
  # No -mcpu: the kernel's compiler then picks the cache instructions of its own target.
  amdgcn_flags = ['--target=amdgcn-amd-amdhsa', '-nogpulib', '-fvisibility=hidden', device_flags]
  nvptx_flags = ['--target=nvptx64-nvidia-cuda', '-march=sm_70', '-Xclang', '-target-feature', '-Xclang', '+ptx63',
    '--cuda-path=/nonexistent', device_flags]

  amdgcn_bitcode = custom_target(input: 'library.c', output: 'gin-anvil-amdgcn.bc', depfile: 'amdgcn.d',
    command: [oldest_clang, amdgcn_flags, '-Xclang', '-mcode-object-version=none', '-emit-llvm', '-c'],
    install: true, install_dir: get_option('libdir'))
  nvptx_bitcode = custom_target(input: 'library.c', output: 'gin-anvil-nvptx.bc', depfile: 'nvptx.d',
    command: [oldest_clang, nvptx_flags, '-emit-llvm', '-c'],
    install: true, install_dir: get_option('libdir'))
endif
