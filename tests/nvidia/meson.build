# A sanitizer changes no GPU code.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

if nvcc.found() and 'ptx' in kernel_compilers
  test('nvidia-budget', find_program('check-budget'), depends: internals, timeout: 300,
    args: [nvcc.full_path(), meson.project_build_root(), nccl_releases.length() > 0 ? nccl_releases[-1]['prefix'] : []])
else
  test('nvidia-budget', skip, args: 'it needs nvcc, and built-in kernels for NVIDIA')
endif
