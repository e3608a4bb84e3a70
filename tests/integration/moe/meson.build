moe_test = {'env': test_env, 'depends': test_depends, 'suite': 'moe', 'timeout': 300}

test('moe-calls', executable('test-moe-calls', 'test_calls.c', dependencies: on_threads), kwargs: moe_test)
test('moe-exchange', executable('test-moe-exchange', 'test_exchange.c',
  c_args: '-DHAVE_LIBFABRIC=@0@'.format(libfabric.found().to_int()),
  dependencies: [test_support_dep, plugin_dep, cpu_archive_dep]), kwargs: moe_test)
test('moe-example', moe_example, args: ['4', '8', '7168', '4'], kwargs: moe_test)

if plain and has_hip and clang.found() and find_program('clang-offload-bundler-22', required: false).found()
  test('moe-hip', find_program('check-hip'), args: meson.project_build_root(),
    kwargs: moe_test + {'depends': [amdgcn_bitcode, plugin]})
elif plain
  test('moe-hip', skip, args: 'it needs clang-22, clang-tools-22, lld-22, llvm-22 and libamdhip64-dev', suite: 'moe')
endif
