# A sanitizer would only see the snippets run programs that other tests cover.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

manual_env = {'CC': cc.cmd_array()[-1]}
if nccl_releases.length() > 0
  manual_env += {'NVCC': nvcc.full_path(), 'NCCL_PREFIX': nccl_releases[-1]['prefix']}
endif
manual_test = {'env': manual_env, 'depends': [installed_targets, broken_example, moe_example], 'suite': 'manual', 'timeout': 600}

test('manual', find_program('check'), args: ['host', meson.project_build_root()], kwargs: manual_test)
test('manual-cuda', find_program('check'), args: ['cuda', meson.project_build_root()], kwargs: manual_test)
test('manual-extras', find_program('check'), args: ['extras', meson.project_build_root()], kwargs: manual_test)
test('manual-faults', find_program('check-faults'), args: meson.project_build_root(), kwargs: manual_test)
