# libFuzzer targets, built by clang whatever builds the rest. Each test is a short run from its corpus and a fixed seed;
# see `run` for a long one.
util = ['util/fault.c', 'util/log.c', 'util/setting_table.c', 'util/settings.c', 'util/system.c']
fuzz_targets = {
  'work_requests': ['../devicelib/cpu_launch.c'],
  'packets': [],
  'format': ['diag/format.c'],
  'settings': util,
  'frames': util + ['../devicelib/cpu_launch.c', 'engine/proxy/inbound.c', 'engine/proxy/link.c',
    'engine/proxy/producer.c', 'engine/proxy/outbound.c', 'engine/comm_state.c'],
  'bootstrap': util + ['bootstrap/channel.c', 'bootstrap/exchange.c', 'bootstrap/interface.c', 'bootstrap/lifeline.c',
    'bootstrap/listener.c', 'bootstrap/mesh.c', 'bootstrap/round.c', 'bootstrap/news.c', 'bootstrap/ring.c',
    'bootstrap/tree.c', 'bootstrap/wire.c', 'bootstrap/connect.c', 'bootstrap/keepalive.c'],
}

fuzz_compiler = [clang.found() ? clang.full_path() : 'false', '-std=c11', '-D_GNU_SOURCE', '-g', '-O1',
  '-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all', '-I' + meson.project_source_root(),
  '-I' + meson.project_source_root() / 'include']
can_fuzz = run_command(fuzz_compiler, '-Wl,--unresolved-symbols=ignore-all', '-xc', '/dev/null', '-o',
  meson.current_build_dir() / 'empty', check: false).returncode() == 0

# They bring their own sanitizers, so a sanitized build would only repeat them.
foreach name, parts : get_option('b_sanitize') == 'none' ? fuzz_targets : {}
  if not can_fuzz
    test('fuzz-' + name, find_program('sh'), args: ['-c', 'echo "needs clang 17 or later with libFuzzer"; exit 77'])
    continue
  endif
  sources = files('fuzz_' + name + '.c')
  foreach part : parts
    sources += files('../../plugin' / part)
  endforeach
  # The archive has whatever else those parts call, and rebuilds a target when a header changes.
  program = custom_target(input: sources, output: 'fuzz-' + name,
    command: [fuzz_compiler, '@INPUT@', internals, '-o', '@OUTPUT@'])
  test('fuzz-' + name, find_program('run'), args: [program, '-seed=1', '-runs=20000'], timeout: 300)
endforeach
