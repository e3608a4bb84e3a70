# The shim is preloaded, and a sanitizer's runtime must come first, so only the tool has one.
unsanitized = {'c_args': '-fno-sanitize=all', 'link_args': '-fno-sanitize=all'}
fake_nccl = shared_library('nccl', 'fake_nccl.c', soversion: 2, kwargs: unsanitized)
fake_rccl = shared_library('rccl', 'fake_nccl.c', soversion: 1, kwargs: unsanitized)
fake_cudart = shared_library('cudart', 'fake_cudart.c', soversion: 13, kwargs: unsanitized)
static_cudart = static_library('cudart', 'fake_cudart.c', kwargs: unsanitized)

run_programs = []
foreach name, libraries : {'nccl': [fake_nccl, fake_cudart], 'rccl': [fake_rccl, static_cudart],
    'static-cudart': [fake_nccl, static_cudart]}
  run_programs += executable('links-' + name, 'print_environment.c', link_with: libraries, kwargs: unsanitized)
endforeach
test('run', find_program('check-run'), args: [tool, plugin, one_gpu_shim, run_programs], timeout: 300)

shim_tests = {'sources': 'test_shim.c', 'link_with': [fake_nccl, fake_cudart], 'dependencies': [cmocka, system_deps],
  'include_directories': includes}
shim_run = ['run', '--one-gpu=3', '--']
test('run-shim', tool, args: [shim_run, executable('test-shim', kwargs: shim_tests + unsanitized)],
  depends: one_gpu_shim, timeout: 300)
test('run-shim-module', tool, depends: one_gpu_shim, timeout: 300, args: [shim_run,
  executable('open-module', 'open_module.c', dependencies: system_deps, kwargs: unsanitized),
  shared_module('test-shim-module', kwargs: shim_tests + unsanitized)])

if nccl_releases.length() > 0
  test('run-jit', find_program('check-jit'), args: [tool, nvcc.full_path(), nccl_releases[-1]['prefix']], timeout: 300)
elif not sanitized
  test('run-jit', skip, args: 'it needs nvcc, and a release in the nccl option')
endif
