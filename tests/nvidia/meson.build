# A sanitizer changes no GPU code.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

if nvcc.found() and 'ptx' in kernel_compilers
  test('nvidia-budget', find_program('check-budget'), args: [nvcc.full_path(), meson.project_build_root()],
    depends: internals, timeout: 300)
else
  test('nvidia-budget', skip, args: 'it needs nvcc, and built-in kernels for NVIDIA')
endif
